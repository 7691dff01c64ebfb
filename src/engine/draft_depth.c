#include "engine/draft_depth.h"

#include <math.h>

#include "base/checked.h"

// What one round leaves of the counts before it.
#define OWN_FADING 0.9
#define ALL_FADING 0.97
#define FIRST_CHANCE 0.3
#define BORROWED_TRIALS 2

#define LEAST_SPEED_UP 1.03
#define FIRST_ROW_COST 0.1 // Of a draft beside one stream, until it is measured.
#define PROBING_SHARE 0.0075
#define SAVED_PROBES 3
#define MOST_DEBT 4    // A probe that costs more than expected is paid off, but not a long stall.
#define FIRST_PROBES 6 // Enough that a good drafter seldom misses them all.

// In steps. A cost that has not been measured for so long is measured again.
#define PLAIN_LIFETIME 64
#define CHECK_LIFETIME 512
// Attention matters little before this position.
#define NEAR_POSITIONS 256
// The most that one round leaves for the drafter to read in the next.
#define USUAL_BACKLOG 17

static void fade_and_add(Acceptance *acceptance, double fading, size_t hits, size_t trials) {
    acceptance->hits = acceptance->hits * fading + (double)hits;
    acceptance->trials = acceptance->trials * fading + (double)trials;
}

void acceptance_note(Acceptance *own, Acceptance *all, size_t hits, size_t trials) {
    fade_and_add(own, OWN_FADING, hits, trials);
    fade_and_add(all, ALL_FADING, hits, trials);
}

void acceptance_age(Acceptance *own) {
    fade_and_add(own, OWN_FADING, 0, 0);
}

double acceptance_chance(Acceptance own, Acceptance all) {
    double usual = (all.hits + FIRST_CHANCE) / (all.trials + 1);
    return (own.hits + BORROWED_TRIALS * usual) / (own.trials + BORROWED_TRIALS);
}

static void add_sample(CostSamples *samples, double value, uint64_t step) {
    samples->values[samples->count++ % DEPTH_SAMPLES] = (float)value;
    samples->step = step;
}

// Noise only adds time, and a GPU needs two runs of a new shape to make its graph.
static double least_sample(const CostSamples *samples) {
    double least = INFINITY;
    for (size_t i = 0; i < size_min(samples->count, DEPTH_SAMPLES); i++) {
        least = fmin(least, samples->values[i]);
    }
    return least;
}

static bool is_measured(const CostSamples *samples, uint64_t step, uint64_t lifetime) {
    return samples->count >= DEPTH_SAMPLES && step - samples->step < lifetime;
}

static bool is_near(size_t a, size_t b) {
    return size_max(a, b) - size_min(a, b) <= NEAR_POSITIONS + size_min(a, b) / 8;
}

static bool knows_plain_step(const DraftCosts *costs, Round round) {
    const StreamCosts *known = &costs->streams[round.streams];
    return is_measured(&known->plain_seconds, costs->steps, PLAIN_LIFETIME) &&
           is_near(known->position, round.position);
}

// What is not measured follows the line through the nearest that is, up to about twice as far.
static double check_cost(const DraftCosts *costs, size_t streams, size_t drafts) {
    const CostSamples *checks = costs->streams[streams].checks;
    size_t known = drafts;
    while (known > 0 && !is_measured(&checks[known], costs->steps, CHECK_LIFETIME)) {
        known--;
    }
    if (drafts > 2 * (known + streams)) {
        return INFINITY;
    }
    double row = known > 0 ? (least_sample(&checks[known]) - 1) / (double)known
                           : FIRST_ROW_COST / (double)streams;
    return 1 + fmax(row, 0) * (double)drafts;
}

static double next_chance(const DraftOffer *offer) {
    double chance = offer->depth < offer->most ? offer->chance : 0;
    for (size_t i = 0; i < offer->depth; i++) {
        chance *= offer->chance;
    }
    return chance;
}

static DraftOffer *likeliest(DraftOffer *offers, size_t count) {
    DraftOffer *best = offers;
    for (DraftOffer *offer = offers + 1; offer < offers + count; offer++) {
        best = next_chance(offer) > next_chance(best) ? offer : best;
    }
    return best;
}

// Adds the likeliest draft again and again, and then takes back those after the best total.
size_t depth_choose(const DraftCosts *costs, Round round, bool is_free, DraftOffer *offers,
                    size_t count, size_t room) {
    if (count == 0 || !knows_plain_step(costs, round)) {
        return 0;
    }
    DraftOffer *added[DEPTH_MOST_DRAFTS];
    double draft_cost = is_free ? 0 : least_sample(&costs->draft);
    double tokens = (double)round.streams;
    double best_rate = tokens * LEAST_SPEED_UP;
    size_t best_total = 0;
    size_t total = 0;
    size_t deepest = 0;
    while (total < size_min(room, DEPTH_MOST_DRAFTS)) {
        DraftOffer *offer = likeliest(offers, count);
        if (next_chance(offer) == 0) {
            break;
        }
        tokens += next_chance(offer);
        deepest = size_max(deepest, ++offer->depth);
        added[total++] = offer;
        double cost = check_cost(costs, round.streams, total) + draft_cost * (double)deepest;
        if (tokens / cost > best_rate) {
            best_rate = tokens / cost;
            best_total = total;
        }
    }
    while (total > best_total) {
        added[--total]->depth--;
    }
    return total;
}

static double known_draft_cost(const DraftCosts *costs) {
    return costs->draft.count > 0 ? least_sample(&costs->draft) : 0;
}

static bool has_backlog(Round round) {
    return round.backlog > USUAL_BACKLOG * round.streams;
}

// A probe that must catch up saves for a second one, which shows the cost of a draft alone.
bool depth_may_probe(DraftCosts *costs, Round round) {
    double cost = known_draft_cost(costs);
    if (has_backlog(round) && costs->read > 0) {
        cost = 2 * cost + costs->reading / costs->read * (double)round.backlog;
    }
    costs->credit = fmin(costs->credit, SAVED_PROBES * cost);
    return knows_plain_step(costs, round) &&
           (costs->probes < FIRST_PROBES || costs->credit >= cost);
}

static void note_drafter(DraftCosts *costs, Round round, double cost) {
    if (has_backlog(round)) {
        double drafting = known_draft_cost(costs) * (double)round.draft_steps;
        costs->reading = costs->reading * OWN_FADING + fmax(cost - drafting, 0);
        costs->read = costs->read * OWN_FADING + (double)round.backlog;
    } else {
        add_sample(&costs->draft, cost / (double)round.draft_steps, costs->steps);
    }
    if (round.is_probe) {
        bool is_paid = costs->probes++ >= FIRST_PROBES;
        costs->credit = fmax(costs->credit - cost, is_paid ? -MOST_DEBT : 0);
    }
}

void depth_note(DraftCosts *costs, Round round) {
    StreamCosts *known = &costs->streams[round.streams];
    costs->steps++;
    costs->credit += PROBING_SHARE;
    if (round.drafts == 0) {
        if (!is_near(known->position, round.position)) {
            known->plain_seconds.count = 0;
        }
        known->position = round.position;
        add_sample(&known->plain_seconds, round.seconds, costs->steps);
    }
    double plain = fmax(least_sample(&known->plain_seconds), 1e-9);
    if (round.drafts > 0) {
        CostSamples *check = &known->checks[round.drafts];
        check->count = costs->steps - check->step < CHECK_LIFETIME ? check->count : 0;
        add_sample(check, round.seconds / plain, costs->steps);
    }
    if (round.draft_steps > 0) {
        note_drafter(costs, round, round.draft_seconds / plain);
    }
}

// A round gives 1 + chance + chance^2 + ... tokens, which rises with the chance.
double depth_break_even(size_t drafts, double cost) {
    double low = 0;
    double high = fmax(cost, 1);
    for (int i = 0; i < 40; i++) {
        double chance = (low + high) / 2;
        double tokens = 1;
        for (size_t draft = 0; draft < drafts; draft++) {
            tokens = 1 + chance * tokens;
        }
        *(tokens < cost ? &low : &high) = chance;
    }
    return low;
}
