#include "cli/harness/probe.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/random.h"
#include "base/system.h"

#define CODE_WORD_TOKENS 24 // With a sentence around it.
#define LINE_TOKENS 6
#define FILLER_SEED 1

static const char *const BIRDS[] = {"KESTREL", "HERON", "PLOVER", "OSPREY", "CURLEW", "MARTIN"};
static const char *const SUBJECTS[] = {"The keeper",     "A surveyor", "The ferry's crew",
                                       "Our cook",       "The miller", "A young clerk",
                                       "The night watch"};
static const char *const VERBS[] = {"inspected", "repaired", "measured", "painted",
                                    "described", "moved",    "sketched"};
static const char *const OBJECTS[] = {"the northern gate", "a crate of lamps",  "the old bridge",
                                      "two empty barrels", "the harbour's map", "a broken wheel"};
static const char *const TIMES[] = {"before dawn", "after the storm", "in late autumn",
                                    "during the fair", "at low tide"};

#define PICK(words, number) (words)[(number) % COUNT_OF(words)]

Probe probe_create(size_t reply_tokens) {
    Probe probe = {.nonce = system_entropy()};
    uint64_t secret = system_entropy();
    snprintf(probe.code_word, sizeof probe.code_word, "%s-%u", PICK(BIRDS, secret >> 32),
             1000 + (unsigned)secret % 9000);
    probe.lines =
        (size_max(reply_tokens, PROBE_LEAST_REPLY_TOKENS) - CODE_WORD_TOKENS) / LINE_TOKENS;
    return probe;
}

// Varied, so that experts are too, and the same in every run, so that runs can be compared.
static void write_notes(Buffer *prompt, size_t size, uint64_t *sentence) {
    size_t end = prompt->length + size;
    while (!prompt->failed && prompt->length < end) {
        uint64_t bits = random_at(FILLER_SEED, (*sentence)++);
        buffer_printf(prompt, "%s %s %s %s. ", PICK(SUBJECTS, bits), PICK(VERBS, bits >> 16),
                      PICK(OBJECTS, bits >> 32), PICK(TIMES, bits >> 48));
    }
}

void probe_write_prompt(const Probe *probe, size_t filler, Buffer *prompt) {
    buffer_printf(prompt, "%016" PRIx64 "\n\n", probe->nonce);
    size_t start = prompt->length;
    uint64_t sentence = 0;
    write_notes(prompt, filler / 2, &sentence);
    size_t written = prompt->length - start;
    buffer_printf(prompt, "The code word is %s. ", probe->code_word);
    write_notes(prompt, filler - size_min(filler, written), &sentence);
    buffer_printf(prompt,
                  "\n\nFirst write the code word from the notes above. Then write exactly %zu "
                  "numbered lines, each with the word swift, starting with \"1. swift\".",
                  probe->lines);
}

bool probe_is_recalled(const Probe *probe, const char *reply) {
    size_t length = strlen(probe->code_word);
    for (const char *at = reply; (at = strcasestr(at, probe->code_word)); at += length) {
        if (!isdigit((unsigned char)at[length])) {
            return true;
        }
    }
    return false;
}

size_t probe_count_lines(const char *reply) {
    size_t count = 0;
    for (const char *line = reply; *line; line += strcspn(line, "\n")) {
        line += strspn(line, "\n\r \t*");
        char *end;
        if (isdigit((unsigned char)*line) && strtoull(line, &end, 10) == count + 1 &&
            (*end == '.' || *end == ')')) {
            count++;
        }
    }
    return count;
}
