// Checks every variant of every kernel, bit for bit, against the portable one. With --time it then
// times them, on one thread and with the data in cache. With --digests it takes fewer trials and
// prints a digest of each case's results, to compare between processors. Given a word, it takes
// only the cases whose names contain it.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/budget.h"
#include "base/processor.h"
#include "base/system.h"
#include "kernels/cases.h"

#define TRIALS 150
#define DIGEST_TRIALS 8
#define MAX_VARIANTS 8
#define MAX_QUERIES 96
#define TIMING_ROUNDS 40
#define ROUND_SECONDS 1e-3

extern const Kernels EMULATED_AVX512;
extern const Kernels EMULATED_AVX512_VNNI;
extern const Kernels EMULATED_AVX512_BF16;

typedef struct {
    const Kernels *kernels;
    bool emulated;
} Variant;

typedef struct {
    _Alignas(BUDGET_ALIGNMENT) uint8_t memory[TRIAL_MEMORY];
    uint8_t stage[STAGE_SIZE];
    float scores[MAX_QUERIES * KV_PAGE_TOKENS];
    uint8_t levels[KV_MAX_HEAD_SIZE * KV_PAGE_TOKENS];
} Room;

static Room expected_room;
static Room actual_room;

// The portable one comes first. Emulation runs even where it need not, so that it stays in order.
static size_t list_variants(Variant variants[MAX_VARIANTS]) {
#if defined(__x86_64__)
    const char *names[] = {"portable", "avx2", "avx512", "avx512-vnni", "avx512-bf16"};
#else
    const char *names[] = {"portable", "neon-dot", "neon-i8mm"};
#endif
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        Error error;
        const Kernels *kernels = kernels_select(names[i], &error);
        if (kernels) {
            variants[count++] = (Variant){kernels, false};
        } else {
            printf("not run natively: %s\n", error.message);
        }
    }
#ifdef HAS_EMULATED_KERNELS
    if (count > 1) {
        variants[count++] = (Variant){&EMULATED_AVX512, true};
        variants[count++] = (Variant){&EMULATED_AVX512_VNNI, true};
        variants[count++] = (Variant){&EMULATED_AVX512_BF16, true};
    }
#endif
    return count;
}

static Trial draw_trial(const KernelCase *test, Room *room, uint64_t seed, bool typical) {
    Trial trial = {.memory = room->memory,
                   .stage = room->stage,
                   .scores = room->scores,
                   .levels = room->levels,
                   .random = {seed, 0},
                   .typical = typical};
    memset(room->stage, 0xFF, sizeof room->stage);
    memset(room->scores, 0xFF, sizeof room->scores);
    test->draw(&trial, test);
    return trial;
}

static uint64_t add_to_digest(uint64_t digest, const Trial *trial) {
    for (size_t at = 0; at < trial->used; at += sizeof(uint64_t)) {
        uint64_t word;
        memcpy(&word, trial->memory + at, sizeof word);
        digest = random_at(digest, word);
    }
    return digest;
}

// Returns a bit for each variant that differs.
static unsigned check_case(const KernelCase *test, const Variant *variants, size_t count,
                           bool digests) {
    unsigned failed = 0;
    uint64_t digest = 0;
    for (uint64_t seed = 0; seed < (digests ? DIGEST_TRIALS : TRIALS); seed++) {
        Trial expected = draw_trial(test, &expected_room, random_at(0, seed), false);
        test->call(&expected, variants[0].kernels);
        digest = digests ? add_to_digest(digest, &expected) : 0;
        for (size_t i = 1; i < count; i++) {
            Trial actual = draw_trial(test, &actual_room, random_at(0, seed), false);
            test->call(&actual, variants[i].kernels);
            if (!(failed >> i & 1) && memcmp(actual.memory, expected.memory, actual.used) != 0) {
                printf("FAILED: %s on %s%s, trial %d\n", test->name,
                       variants[i].emulated ? "emulated " : "", variants[i].kernels->name,
                       (int)seed);
                failed |= 1U << i;
            }
        }
    }
    if (digests) {
        printf("digest %016" PRIx64 " %s\n", digest, test->name);
    }
    return failed;
}

// The best round, because whatever else the machine does can only slow one down.
static double time_case(const KernelCase *test, const Kernels *kernels) {
    Trial trial = draw_trial(test, &actual_room, 1, true);
    double best = 0;
    for (int round = 0; round < TIMING_ROUNDS; round++) {
        double start = system_seconds();
        double seconds = 0;
        double work = 0;
        for (size_t calls = 1; seconds < ROUND_SECONDS; calls *= 2) {
            for (size_t i = 0; i < calls; i++) {
                test->call(&trial, kernels);
            }
            work += trial.work * (double)calls;
            seconds = system_seconds() - start;
        }
        best = work / seconds > best ? work / seconds : best;
    }
    return best;
}

static void print_times(const Variant *variants, size_t count, const char *word) {
    printf("%-28s", "G operations or numbers / s");
    for (size_t i = 0; i < count && !variants[i].emulated; i++) {
        printf(" %12s", variants[i].kernels->name);
    }
    for (size_t test = 0; test < KERNEL_CASE_COUNT; test++) {
        if (!strstr(KERNEL_CASES[test].name, word)) {
            continue;
        }
        printf("\n%-28s", KERNEL_CASES[test].name);
        for (size_t i = 0; i < count && !variants[i].emulated; i++) {
            printf(" %12.1f", time_case(&KERNEL_CASES[test], variants[i].kernels) / 1e9);
        }
    }
    printf("\n");
}

int main(int argc, char **argv) {
    bool timed = argc > 1 && strcmp(argv[1], "--time") == 0;
    bool digests = argc > 1 && strcmp(argv[1], "--digests") == 0;
    int word_at = 1 + timed + digests;
    const char *word = argc > word_at ? argv[word_at] : "";
    if (argc > word_at + 1 || word[0] == '-') {
        fprintf(stderr, "usage: %s [--time | --digests] [WORD]\n", argv[0]);
        return 2;
    }
    processor_swap_float_mode(FLOAT_MODE_KERNELS);
    Variant variants[MAX_VARIANTS];
    size_t count = list_variants(variants);
    size_t checked = 0;
    size_t failed = 0;
    for (size_t test = 0; test < KERNEL_CASE_COUNT; test++) {
        if (strstr(KERNEL_CASES[test].name, word)) {
            checked += count - 1;
            unsigned differing = check_case(&KERNEL_CASES[test], variants, count, digests);
            failed += (size_t)__builtin_popcount(differing);
        }
    }
    printf("%zu passed, %zu failed\n", checked - failed, failed);
    if (timed) {
        print_times(variants, count, word);
    }
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
