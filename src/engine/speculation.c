#include "engine/speculation.h"

#include "base/checked.h"
#include "base/system.h"
#include "engine/generate.h"

// A stream that may get drafts in this step.
typedef struct {
    Choice *choice;
    Span *span;
    int32_t tokens[1 + DRAFT_MOST_TOKENS]; // The span's, if it does.
} Attempt;

struct Speculation {
    Drafter *drafter;
    bool always_drafts;
    DraftCosts costs;
    Acceptance acceptance[DRAFT_GRADES];

    // Of this step. The three arrays are in the same order.
    Round round;
    bool is_timed;
    double step_start;
    size_t count;
    Attempt attempts[DEPTH_MOST_STREAMS];
    DraftRequest requests[DEPTH_MOST_STREAMS];
    DraftOffer offers[DEPTH_MOST_STREAMS];
};

Speculation *speculation_create(Budget *budget, const EngineOptions *options, Error *error) {
    Speculation *speculation = budget_alloc(budget, sizeof *speculation, error);
    if (speculation) {
        speculation->drafter = options->drafter;
        speculation->always_drafts = options->always_drafts;
    }
    return speculation;
}

void speculation_free(Speculation *speculation) {
    budget_free(speculation);
}

// Drafts yield one token more than their number, and none may pass the reply's limit.
static size_t most_drafts(const Speculation *speculation, const StepPlan *plan,
                          const Choice *choice) {
    size_t most = size_min(speculation->drafter->most_tokens, plan->info->max_drafts);
    const JobRequest *request = &choice->job->request;
    size_t left = request->prompt_length + request->max_tokens - choice_length(choice);
    return choice->reply.length > 0 ? size_min(most, left - 1) : 0;
}

static void gather_streams(Speculation *speculation, StepPlan *plan) {
    for (size_t i = 0; i < size_min(plan->shape.decode_rows, DEPTH_MOST_STREAMS); i++) {
        Choice *choice = plan->choices[i];
        ChoiceDrafting *drafting = &choice->drafting;
        size_t most = most_drafts(speculation, plan, choice);
        if (most == 0) {
            continue;
        }
        speculation->attempts[speculation->count] = (Attempt){choice, .span = &plan->spans[i]};
        speculation->offers[speculation->count] = (DraftOffer){0};
        speculation->requests[speculation->count++] = (DraftRequest){
            .prompt = choice->job->request.prompt,
            .prompt_length = choice->job->request.prompt_length,
            .reply = (const int32_t *)choice->reply.bytes,
            .reply_length = choice->reply.length / sizeof(int32_t),
            .sequence = choice->sequence,
            .memory = &drafting->memory,
            .pick = generate_request(choice, choice_length(choice), plan->info->vocabulary),
            .most = most,
        };
    }
}

static size_t backlog(const Speculation *speculation) {
    size_t tokens = 0;
    for (size_t i = 0; i < speculation->count; i++) {
        const Choice *choice = speculation->attempts[i].choice;
        tokens += size_min(choice_length(choice) - choice->drafting.length,
                           speculation->drafter->most_backlog);
    }
    return tokens;
}

static size_t choose_depths(Speculation *speculation, size_t room) {
    bool is_free = speculation->drafter->is_free;
    size_t total = 0;
    for (size_t i = 0; i < speculation->count; i++) {
        const DraftRequest *request = &speculation->requests[i];
        const Acceptance *own = speculation->attempts[i].choice->drafting.acceptance;
        DraftOffer *offer = &speculation->offers[i];
        offer->chance =
            acceptance_chance(own[request->grade], speculation->acceptance[request->grade]);
        offer->most = is_free ? request->count : request->most;
        offer->depth = speculation->always_drafts ? size_min(offer->most, room - total) : 0;
        total += offer->depth;
    }
    return speculation->always_drafts
               ? total
               : depth_choose(&speculation->costs, speculation->round, is_free, speculation->offers,
                              speculation->count, room);
}

// Drafts are never worth an eviction or a pause.
static bool reserve_drafts(const Attempt *attempt, size_t count) {
    Error no_room;
    return sequence_reserve(attempt->choice->sequence, 1 + count, &no_room);
}

// Keeps the streams that are to get drafts, and have the memory.
static void narrow_requests(Speculation *speculation) {
    size_t kept = 0;
    for (size_t i = 0; i < speculation->count; i++) {
        size_t most = speculation->round.is_probe ? 1 : speculation->offers[i].depth;
        if (most > 0 && reserve_drafts(&speculation->attempts[i], most)) {
            speculation->attempts[kept] = speculation->attempts[i];
            speculation->offers[kept] = speculation->offers[i];
            speculation->requests[kept] = speculation->requests[i];
            speculation->requests[kept++].most = most;
        } else {
            acceptance_age(speculation->attempts[i].choice->drafting.acceptance);
        }
    }
    speculation->count = kept;
}

static bool ask_drafter(Speculation *speculation, Sampler *sampler, Error *error) {
    Drafter *drafter = speculation->drafter;
    return speculation->count == 0 || drafter->calls->draft(drafter, speculation->requests,
                                                            speculation->count, sampler, error);
}

// A probe is not checked by the model. The token that comes next shows whether it was right.
static bool draft_at_a_cost(Speculation *speculation, size_t room, Sampler *sampler, Error *error) {
    Round *round = &speculation->round;
    round->backlog = backlog(speculation);
    round->is_probe = choose_depths(speculation, room) == 0 && speculation->is_timed &&
                      depth_may_probe(&speculation->costs, *round);
    narrow_requests(speculation);
    round->backlog = backlog(speculation);
    double start = system_seconds();
    bool ok = ask_drafter(speculation, sampler, error);
    round->draft_seconds = system_seconds() - start;
    for (size_t i = 0; i < speculation->count; i++) {
        Choice *choice = speculation->attempts[i].choice;
        round->draft_steps = size_max(round->draft_steps, speculation->requests[i].count);
        choice->drafting.length = choice_length(choice);
    }
    return ok;
}

static bool draft_for_free(Speculation *speculation, size_t room, Sampler *sampler, Error *error) {
    if (!ask_drafter(speculation, sampler, error)) {
        return false;
    }
    choose_depths(speculation, room);
    return true;
}

static void lengthen_spans(Speculation *speculation) {
    for (size_t i = 0; i < speculation->count; i++) {
        Attempt *attempt = &speculation->attempts[i];
        const DraftRequest *request = &speculation->requests[i];
        size_t count = size_min(speculation->offers[i].depth, request->count);
        if (count == 0 || !reserve_drafts(attempt, count)) {
            continue;
        }
        Span *span = attempt->span;
        attempt->tokens[0] = span->tokens[0];
        memcpy(attempt->tokens + 1, request->drafts, count * sizeof *request->drafts);
        span->tokens = attempt->tokens;
        span->count += count;
        span->outputs += count;
        span->drafts = count;
        speculation->round.drafts += count;
    }
}

// Rows of prompts already keep the device busy, and so do very many streams.
bool speculation_extend(Speculation *speculation, StepPlan *plan, Sampler *sampler, Error *error) {
    StepTime shape = plan->shape;
    speculation->round = (Round){.streams = shape.decode_rows, .position = shape.depth};
    speculation->is_timed = !speculation->always_drafts && shape.prefill_rows == 0 &&
                            shape.decode_rows <= DEPTH_MOST_STREAMS;
    speculation->count = 0;
    // The rows that are left depend on the clock, which forced drafts must not.
    size_t rows = speculation->always_drafts ? plan->room_left : plan->rows_left;
    size_t room = size_min(rows, plan->outputs_left);
    if (room > 0 && (speculation->is_timed || speculation->always_drafts)) {
        gather_streams(speculation, plan);
        bool is_free = speculation->drafter->is_free;
        if (!(is_free ? draft_for_free : draft_at_a_cost)(speculation, room, sampler, error)) {
            return false;
        }
        lengthen_spans(speculation);
    }
    speculation->step_start = system_seconds();
    return true;
}

// Drafts that were not checked count too, as far as the new tokens reach.
static void compare_with_reply(Speculation *speculation, Choice *choice,
                               const DraftRequest *request) {
    const int32_t *reply = (const int32_t *)choice->reply.bytes + request->reply_length;
    size_t known = size_min(request->count, choice_length(choice) - draft_context_length(request));
    size_t hits = 0;
    while (hits < known && reply[hits] == request->drafts[hits]) {
        hits++;
    }
    if (known > 0) {
        acceptance_note(&choice->drafting.acceptance[request->grade],
                        &speculation->acceptance[request->grade], hits, size_min(hits + 1, known));
    }
}

void speculation_learn(Speculation *speculation, EngineStats *stats) {
    Round *round = &speculation->round;
    round->seconds = system_seconds() - speculation->step_start;
    for (size_t i = 0; i < speculation->count; i++) {
        const Attempt *attempt = &speculation->attempts[i];
        compare_with_reply(speculation, attempt->choice, &speculation->requests[i]);
        stats->draft_rounds += attempt->span->drafts > 0;
        stats->draft_tokens += attempt->span->drafts;
        stats->draft_tokens_accepted += attempt->span->count - 1;
    }
    if (speculation->is_timed) {
        depth_note(&speculation->costs, *round);
    }
}
