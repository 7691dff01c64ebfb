// The choice of depth, with a made-up drafter and a made-up clock on which a plain step takes 1.
#include "engine/draft_depth.h"

#include <math.h>

#include "base/checked.h"
#include "base/random.h"
#include "support/unit.h"

#define MOST_DRAFTS 8
#define PROMPT 500
#define REPLY 400

typedef struct {
    double chance;
    double row;   // What checking a draft adds to a step.
    double draft; // A step of the drafter, which reads ten tokens in that time. 0 for a lookup.
} World;

typedef struct {
    DraftCosts costs;
    Acceptance all;
    Random random;
} Learner;

static size_t draw_hits(Learner *learner, World world, size_t drafts) {
    size_t hits = 0;
    while (hits < drafts && (double)random_below(&learner->random, 1000) < world.chance * 1000) {
        hits++;
    }
    return hits;
}

// Up to a tenth more time, and now and then a stall.
static double noise(Learner *learner) {
    size_t draw = random_below(&learner->random, 100);
    return draw == 0 ? 5 : 1 + (double)draw / 1000;
}

// As speculation.c does for one stream. Returns the time of a reply, without the noise.
static double time_reply(Learner *learner, World world) {
    bool is_free = world.draft == 0;
    Acceptance own = {0};
    double total = 0;
    size_t read = 0;
    size_t length = PROMPT;
    while (length < PROMPT + REPLY) {
        Round round = {.streams = 1, .position = length, .backlog = length - read};
        DraftOffer offer = {.chance = acceptance_chance(own, learner->all),
                            .most = size_min(MOST_DRAFTS, PROMPT + REPLY - length - 1)};
        round.drafts = depth_choose(&learner->costs, round, is_free, &offer, 1, MOST_DRAFTS);
        round.is_probe = round.drafts == 0 && (is_free || depth_may_probe(&learner->costs, round));
        size_t guesses = round.drafts + round.is_probe;
        size_t hits = draw_hits(learner, world, guesses);
        if (guesses > 0) {
            acceptance_note(&own, &learner->all, hits, size_min(hits + 1, guesses));
            round.draft_steps = is_free ? 0 : guesses;
            round.draft_seconds =
                world.draft * ((double)guesses + (double)(round.backlog - 1) / 10);
            read = length;
        } else {
            acceptance_age(&own);
        }
        double step = 1 + world.row * (double)round.drafts;
        round.seconds = step * noise(learner);
        depth_note(&learner->costs, round);
        total += step + round.draft_seconds;
        length += 1 + size_min(hits, round.drafts);
    }
    return total;
}

static double speed_up(Learner *learner, World world, size_t replies) {
    double total = 0;
    for (size_t i = 0; i < replies; i++) {
        total += time_reply(learner, world);
    }
    return (double)(replies * REPLY) / total;
}

// With the best fixed depth, and one reading of the prompt.
static double best_speed_up(World world) {
    double best = 1;
    for (size_t depth = 1; depth <= MOST_DRAFTS; depth++) {
        double tokens = (1 - pow(world.chance, (double)depth + 1)) / (1 - world.chance);
        double cost =
            1 + (world.row + world.draft) * (double)depth + world.draft * (tokens - 1) / 10;
        best = fmax(best, 1 / (cost / tokens + world.draft * PROMPT / 10 / REPLY));
    }
    return best;
}

static void assert_at_least(double speed, double least) {
    if (speed < least) {
        fail_msg("%.3f times plain speed, which is less than %.3f", speed, least);
    }
}

static void a_drafter_that_cannot_pay_keeps_plain_speed(void **state) {
    (void)state;
    const World worlds[] = {{0, 0.05, 0},  {0, 0.5, 0},      {0, 0.1, 0.05},
                            {0, 0.1, 0.3}, {0, 0.3, 1},      {0.1, 0.3, 0},
                            {0.9, 1.2, 0}, {0.99, 0.1, 1.5}, {0.2, 0.3, 0.3}};
    for (size_t i = 0; i < COUNT_OF(worlds); i++) {
        for (uint64_t seed = 0; seed < 10; seed++) {
            Learner learner = {.random.seed = seed};
            time_reply(&learner, worlds[i]);
            assert_at_least(speed_up(&learner, worlds[i], 20), 0.97);
        }
    }
}

static void a_good_drafter_comes_near_its_best_depth(void **state) {
    (void)state;
    const World worlds[] = {{0.95, 0.05, 0}, {0.7, 0.2, 0},    {0.5, 0.05, 0},
                            {0.8, 0.1, 0.1}, {0.7, 0.05, 0.2}, {0.9, 0.4, 0.1}};
    for (size_t i = 0; i < COUNT_OF(worlds); i++) {
        for (uint64_t seed = 0; seed < 10; seed++) {
            Learner learner = {.random.seed = seed};
            assert_at_least(speed_up(&learner, worlds[i], 20), 0.9 * best_speed_up(worlds[i]));
        }
    }
}

static void a_drafter_that_gets_better_is_used_again(void **state) {
    (void)state;
    const double drafts[] = {0, 0.05, 0.2};
    for (size_t i = 0; i < COUNT_OF(drafts); i++) {
        Learner learner = {.random.seed = i};
        speed_up(&learner, (World){0, 0.1, drafts[i]}, 20);
        World better = {0.85, 0.1, drafts[i]};
        speed_up(&learner, better, 20);
        assert_at_least(speed_up(&learner, better, 10), 0.9 * best_speed_up(better));
    }
}

static void the_likeliest_stream_gets_the_room(void **state) {
    (void)state;
    DraftCosts costs = {0};
    Round round = {.streams = 3, .position = PROMPT, .seconds = 1};
    DraftOffer offers[] = {
        {.chance = 0.01, .most = 8}, {.chance = 0.99, .most = 2}, {.chance = 0.8, .most = 8}};
    for (size_t i = 0; i < DEPTH_SAMPLES; i++) {
        assert_int_equal(depth_choose(&costs, round, true, offers, 3, 5), 0);
        depth_note(&costs, round);
    }
    assert_int_equal(depth_choose(&costs, round, true, offers, 3, 5), 5);
    assert_true(offers[0].depth == 0 && offers[1].depth == 2 && offers[2].depth == 3);
}

static void break_even_is_where_tokens_equal_cost(void **state) {
    (void)state;
    assert_float_equal(depth_break_even(1, 1.3), 0.3, 1e-6);
    assert_float_equal(depth_break_even(3, 1.875), 0.5, 1e-6);
    assert_float_equal(depth_break_even(2, 0.9), 0, 1e-6);
    assert_true(depth_break_even(2, 3.5) > 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_drafter_that_cannot_pay_keeps_plain_speed),
        cmocka_unit_test(a_good_drafter_comes_near_its_best_depth),
        cmocka_unit_test(a_drafter_that_gets_better_is_used_again),
        cmocka_unit_test(the_likeliest_stream_gets_the_room),
        cmocka_unit_test(break_even_is_where_tokens_equal_cost),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
