// utf8proc supplies the data for one character or pair. The loops are ours, because its ordering
// of combining marks takes quadratic time and it cannot carry the origins of bytes.
#include "text/tokenizer/normal_form.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "base/utf8.h"
#include "text/tokenizer/characters.h"

#define LONGEST_DECOMPOSITION 18
#define FIRST_COMBINING 0x300
#define NO_STARTER (-1)

typedef struct {
    int32_t code;
    int32_t combining_class;
    size_t place;
} Combiner;

// A starter and the combining characters after it, which wait for the next starter.
typedef struct {
    bool compose;
    int32_t starter;
    uint8_t starter_mark;
    Buffer combiners;
    uint8_t combiners_mark;
    MarkedBuffer *out;
} Cluster;

static void append_character(MarkedBuffer *out, int32_t code, uint8_t mark) {
    char bytes[4];
    marked_append(out, (Slice){bytes, utf8_encode(code, bytes)}, mark);
}

static int32_t combining_class(int32_t code) {
    int32_t value = utf8proc_get_property(code)->combining_class;
    return value && character_is_in(&unicode_normalizable, code) ? value : 0;
}

static size_t decompose(int32_t code, bool compatibility, int32_t parts[LONGEST_DECOMPOSITION]) {
    utf8proc_option_t options = UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0);
    utf8proc_ssize_t count =
        utf8proc_decompose_char(code, parts, LONGEST_DECOMPOSITION, options, NULL);
    if (parts[0] != code && character_is_in(&unicode_normalizable, code)) {
        return (size_t)count;
    }
    parts[0] = code;
    return 1;
}

static bool compose_with_starter(Cluster *cluster, int32_t code, uint8_t mark) {
    if (!cluster->compose || cluster->starter == NO_STARTER || code < FIRST_COMBINING) {
        return false;
    }
    // utf8proc lets a Hangul syllable swallow U+11A7 and stay the same.
    int32_t pair[2] = {cluster->starter, code};
    if (utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE | UTF8PROC_STABLE) != 1 ||
        pair[0] == cluster->starter || !character_is_in(&unicode_normalizable, pair[0])) {
        return false;
    }
    cluster->starter = pair[0];
    cluster->starter_mark |= mark;
    return true;
}

static int compare_combiners(const void *a, const void *b) {
    const Combiner *left = a;
    const Combiner *right = b;
    if (left->combining_class != right->combining_class) {
        return left->combining_class - right->combining_class;
    }
    return (left->place > right->place) - (left->place < right->place);
}

// Puts the combiners in canonical order, and folds those that it can into the starter.
static void settle(Cluster *cluster) {
    Combiner *combiners = (Combiner *)cluster->combiners.bytes;
    size_t count = cluster->combiners.length / sizeof *combiners;
    if (count > 1) {
        qsort(combiners, count, sizeof *combiners, compare_combiners);
    }
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        bool blocked =
            kept > 0 && combiners[kept - 1].combining_class == combiners[i].combining_class;
        if (blocked || !compose_with_starter(cluster, combiners[i].code, cluster->combiners_mark)) {
            combiners[kept++] = combiners[i];
        }
    }
    buffer_truncate(&cluster->combiners, kept * sizeof *combiners);
}

static void emit(Cluster *cluster) {
    if (cluster->starter != NO_STARTER) {
        append_character(cluster->out, cluster->starter, cluster->starter_mark);
    }
    const Combiner *combiners = (const Combiner *)cluster->combiners.bytes;
    for (size_t i = 0; i < cluster->combiners.length / sizeof *combiners; i++) {
        append_character(cluster->out, combiners[i].code, cluster->combiners_mark);
    }
    buffer_truncate(&cluster->combiners, 0);
    cluster->combiners_mark = 0;
    cluster->starter = NO_STARTER;
}

static void add(Cluster *cluster, int32_t code, uint8_t mark) {
    Combiner combiner = {code, combining_class(code), cluster->combiners.length};
    if (combiner.combining_class) {
        buffer_append(&cluster->combiners, &combiner, sizeof combiner);
        cluster->combiners_mark |= mark;
        return;
    }
    settle(cluster);
    if (cluster->combiners.length > 0 || !compose_with_starter(cluster, code, mark)) {
        emit(cluster);
        cluster->starter = code;
        cluster->starter_mark = mark;
    }
}

static size_t skip_ascii(Slice text, size_t at) {
    while (at < text.length && (uint8_t)text.bytes[at] < 0x80) {
        at++;
    }
    return at;
}

void normal_form_apply(NormalForm form, MarkedText input, MarkedBuffer *out) {
    Cluster cluster = {.compose = form.compose,
                       .starter = NO_STARTER,
                       .combiners = {.budget = out->text.budget},
                       .out = out};
    for (size_t at = 0; at < input.text.length;) {
        // Of a run of ASCII, only the last character can change.
        size_t ascii_end = skip_ascii(input.text, at);
        if (ascii_end > at + 1) {
            settle(&cluster);
            emit(&cluster);
            marked_copy(out, marked_between(input, at, ascii_end - 1));
            at = ascii_end - 1;
        }
        size_t start = at;
        int32_t parts[LONGEST_DECOMPOSITION];
        size_t count = decompose(character_next(input.text, &at), form.compatibility, parts);
        uint8_t mark = marked_union(marked_between(input, start, at));
        for (size_t i = 0; i < count; i++) {
            add(&cluster, parts[i], mark);
        }
    }
    settle(&cluster);
    emit(&cluster);
    out->text.failed |= cluster.combiners.failed;
    buffer_free(&cluster.combiners);
}

static int compare_case_pair(const void *code, const void *pair) {
    return *(const int32_t *)code - ((const CasePair *)pair)->upper;
}

void lowercase_apply(MarkedText input, MarkedBuffer *out) {
    for (size_t at = 0; at < input.text.length;) {
        size_t start = at;
        int32_t code = character_next(input.text, &at);
        uint8_t mark = marked_union(marked_between(input, start, at));
        const CasePair *recent =
            bsearch(&code, unicode_recent_lowercase, unicode_recent_lowercase_count, sizeof *recent,
                    compare_case_pair);
        append_character(out, recent ? recent->lower : utf8proc_tolower(code), mark);
        if (code == 0x130) { // The one capital that lowers to two characters: I with a dot above.
            append_character(out, 0x307, mark);
        }
    }
}
