#include "cli/spelling.h"

#include <ctype.h>
#include <stdio.h>

#include "base/checked.h"

#define LONGEST_WORD 40
#define SHORTEST_PREFIX 3
#define PREFIX_DISTANCE 2

static Slice without_marks(Slice word) {
    while (word.length > 0 && (word.bytes[0] == '-' || word.bytes[0] == '/')) {
        word = (Slice){word.bytes + 1, word.length - 1};
    }
    return word;
}

static bool same_letter(char a, char b) {
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

// Letters to add, drop or change, and neighbours to swap.
static size_t edit_distance(Slice a, Slice b) {
    size_t table[LONGEST_WORD + 1][LONGEST_WORD + 1];
    for (size_t i = 0; i <= a.length; i++) {
        for (size_t j = 0; j <= b.length; j++) {
            if (i == 0 || j == 0) {
                table[i][j] = i + j;
                continue;
            }
            size_t best = table[i - 1][j - 1] + !same_letter(a.bytes[i - 1], b.bytes[j - 1]);
            best = size_min(best, size_min(table[i - 1][j], table[i][j - 1]) + 1);
            if (i > 1 && j > 1 && same_letter(a.bytes[i - 1], b.bytes[j - 2]) &&
                same_letter(a.bytes[i - 2], b.bytes[j - 1])) {
                best = size_min(best, table[i - 2][j - 2] + 1);
            }
            table[i][j] = best;
        }
    }
    return table[a.length][b.length];
}

void spelling_offer(Spelling *spelling, const char *word) {
    Slice typed = without_marks(spelling->typed);
    Slice offered = without_marks(slice_of(word));
    if (size_max(typed.length, offered.length) > LONGEST_WORD) {
        return;
    }
    size_t distance = edit_distance(typed, offered);
    size_t shorter = size_min(typed.length, offered.length);
    // As in "--ctx" for "--ctx-size", and "--temperature" for "--temp".
    if (shorter >= SHORTEST_PREFIX && memcmp(typed.bytes, offered.bytes, shorter) == 0) {
        distance = size_min(distance, PREFIX_DISTANCE);
    } else if (distance > (typed.length + 1) / 3) {
        return;
    }
    if (!spelling->best || distance < spelling->distance) {
        spelling->best = word;
        spelling->distance = distance;
        snprintf(spelling->hint, sizeof spelling->hint, "; did you mean %s?", word);
    }
}
