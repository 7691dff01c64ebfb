// A bounded number has no exponent, so an automaton can compare it with a bound digit by digit.
#include "text/grammar/schema/numbers.h"

#include <math.h>
#include <stdlib.h>

#include "base/json_writer.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema/terms.h"

#define USUAL_DIGITS 20 // Before the point and after it, unless a bound has more.
#define MOST_DIGITS 400
#define LARGEST_DIVISOR 1000

// digits[MOST_DIGITS] is the first after the point.
typedef struct {
    bool is_set;
    bool is_exclusive;
    bool is_negative;
    int whole_count; // At least 1.
    int fraction_count;
    char digits[2 * MOST_DIGITS];
} Bound;

typedef struct {
    Bound bounds[2]; // The lower and the upper.
    bool is_integer;
    int divisor;
} Limits;

typedef enum {
    PHASE_DEAD,
    PHASE_START,
    PHASE_WHOLE,
    PHASE_FRACTION,
} Phase;

// What the text so far has shown: the name of a state.
typedef struct {
    int16_t phase;
    int16_t is_negative;
    int16_t is_nonzero;
    int16_t count; // Digits in this phase.
    int16_t remainder;
    int16_t orders[2]; // How its digits compare with each bound's.
} Reading;

int number_compare(const Json *a, const Json *b) {
    int64_t wholes[2];
    if (json_to_int(a, &wholes[0]) && json_to_int(b, &wholes[1])) {
        return (wholes[0] > wholes[1]) - (wholes[0] < wholes[1]);
    }
    double x = 0;
    double y = 0;
    json_to_double(a, &x);
    json_to_double(b, &y);
    return (x > y) - (x < y);
}

// The strictest lower bound, or upper one, or NULL.
static const Json *find_bound(const Terms *terms, bool is_upper, bool *is_exclusive) {
    const Json *best = NULL;
    *is_exclusive = false;
    for (size_t i = 0; i < terms->schema_count; i++) {
        const Json *both[] = {
            term_get(terms, i, is_upper ? "maximum" : "minimum"),
            term_get(terms, i, is_upper ? "exclusiveMaximum" : "exclusiveMinimum")};
        for (size_t k = 0; k < 2; k++) {
            if (!json_is(both[k], JSON_NUMBER)) {
                continue;
            }
            int order = best ? number_compare(both[k], best) * (is_upper ? -1 : 1) : 1;
            bool excludes = k == 1 || json_is_true(both[1]); // The latter is from draft 4.
            if (order > 0 || (order == 0 && excludes)) {
                best = both[k];
                *is_exclusive = excludes;
            }
        }
    }
    return best;
}

static int find_divisor(Compiler *compiler, const Terms *terms) {
    int64_t common = 1;
    for (size_t i = 0; i < terms->schema_count; i++) {
        const Json *given = term_get(terms, i, "multipleOf");
        int64_t divisor = 1;
        bool ok =
            !given || (json_to_int(given, &divisor) && divisor > 0 && divisor <= LARGEST_DIVISOR);
        for (int64_t step = common; ok && common % divisor != 0;) {
            common += step;
        }
        if (!ok || common > LARGEST_DIVISOR) {
            compiler_refuse(compiler, "multipleOf", "it must be a whole number from 1 to 1000");
            return 1;
        }
    }
    return (int)common;
}

bool number_is_allowed(Compiler *compiler, const Terms *terms, const Json *number) {
    for (int side = 0; side < 2; side++) {
        bool is_exclusive;
        const Json *bound = find_bound(terms, side, &is_exclusive);
        if (bound && number_compare(number, bound) * (side ? -1 : 1) < is_exclusive) {
            return false;
        }
    }
    int64_t whole;
    int divisor = find_divisor(compiler, terms);
    return !terms_find(terms, "multipleOf") ||
           (json_to_int(number, &whole) && whole % divisor == 0);
}

// `text` is a finite double, or an integer in its range.
static void read_digits(Bound *bound, const char *text) {
    bool has_sign = *text == '-';
    text += has_sign;
    const char *exponent = strchr(text, 'e');
    long place =
        MOST_DIGITS - (long)strcspn(text, ".e") - (exponent ? strtol(exponent + 1, NULL, 10) : 0);
    memset(bound->digits, '0', sizeof bound->digits);
    bound->whole_count = 1;
    for (; *text && *text != 'e'; text++) {
        if (*text > '0') {
            bound->digits[place] = *text;
            bound->is_negative = has_sign;
            bound->whole_count = (int)fmax(bound->whole_count, (double)(MOST_DIGITS - place));
            bound->fraction_count = (int)fmax(0, (double)(place + 1 - MOST_DIGITS));
        }
        place += *text != '.';
    }
}

// A reader rounds a fraction to a double, perhaps onto an exclusive bound. So that bound becomes
// the next double, inclusive. Zero stays, as no fraction of ours is small enough to round to it.
static void read_bound(Compiler *compiler, const Terms *terms, bool is_upper, Limits *limits) {
    Bound *bound = &limits->bounds[is_upper];
    const Json *given = find_bound(terms, is_upper, &bound->is_exclusive);
    double value;
    if (!json_to_double(given, &value)) {
        return;
    }
    compiler_blame(compiler, is_upper ? "maximum" : "minimum");
    bool moves = bound->is_exclusive && !limits->is_integer && value != 0;
    if (moves) {
        value = nextafter(value, is_upper ? -INFINITY : INFINITY);
        bound->is_exclusive = false;
    }
    if (!isfinite(value)) {
        builder_refuse(compiler->builder, "it is beyond the range of a double");
        return;
    }
    Buffer text = {.budget = compiler->builder->budget};
    json_append_python_float(&text, value);
    if (builder_check(compiler->builder, &text)) {
        read_digits(bound,
                    moves || strpbrk(given->text.bytes, ".eE") ? text.bytes : given->text.bytes);
        bound->is_set = true;
    }
    buffer_free(&text);
}

// Once the whole part has ended, its length matters more than its digits.
static int16_t order_of_whole(const Bound *bound, Reading reading, size_t side) {
    int longer = (reading.count > bound->whole_count) - (reading.count < bound->whole_count);
    return (int16_t)(bound->is_set && longer ? longer : reading.orders[side]);
}

static bool may_end(const Limits *limits, Reading reading) {
    if (reading.count == 0 || reading.remainder != 0 ||
        (reading.is_negative && !reading.is_nonzero)) {
        return false;
    }
    bool is_whole = reading.phase == PHASE_WHOLE;
    for (size_t side = 0; side < 2; side++) {
        const Bound *bound = &limits->bounds[side];
        int order = is_whole ? order_of_whole(bound, reading, side) : reading.orders[side];
        if (order == 0 && bound->fraction_count > (is_whole ? 0 : reading.count)) {
            order = -1;
        }
        order = reading.is_negative == bound->is_negative ? order : 1;
        order *= (reading.is_negative ? -1 : 1) * (side ? -1 : 1);
        if (bound->is_set && order < bound->is_exclusive) {
            return false;
        }
    }
    return true;
}

static Reading read_digit(const Limits *limits, Reading reading, char digit) {
    bool is_whole = reading.phase != PHASE_FRACTION;
    bool has_room = reading.count < USUAL_DIGITS;
    for (size_t side = 0; side < 2; side++) {
        const Bound *bound = &limits->bounds[side];
        if (!bound->is_set) {
            continue;
        }
        has_room |= reading.count <= (is_whole ? bound->whole_count : bound->fraction_count);
        char other =
            bound->digits[MOST_DIGITS + reading.count - (is_whole ? bound->whole_count : 0)];
        if (reading.orders[side] == 0) {
            reading.orders[side] = (int16_t)((digit > other) - (digit < other));
        }
    }
    if (!has_room || (reading.phase == PHASE_WHOLE && !reading.is_nonzero)) {
        return (Reading){.phase = PHASE_DEAD};
    }
    reading.phase = is_whole ? PHASE_WHOLE : PHASE_FRACTION;
    reading.is_nonzero = (int16_t)(reading.is_nonzero || digit != '0');
    reading.remainder = (int16_t)((reading.remainder * 10 + digit - '0') % limits->divisor);
    reading.count++;
    return reading;
}

static Reading read_next(const Limits *limits, Reading reading, char byte) {
    if (byte >= '0' && reading.phase != PHASE_DEAD) {
        return read_digit(limits, reading, byte);
    }
    if (byte == '-' && reading.phase == PHASE_START && !reading.is_negative) {
        reading.is_negative = true;
        return reading;
    }
    if (byte == '.' && reading.phase == PHASE_WHOLE && !limits->is_integer) {
        for (size_t side = 0; side < 2; side++) {
            reading.orders[side] = order_of_whole(&limits->bounds[side], reading, side);
        }
        reading.phase = PHASE_FRACTION;
        reading.count = 0;
        return reading;
    }
    return (Reading){.phase = PHASE_DEAD};
}

static const Dfa *explore(GrammarBuilder *builder, const Limits *limits) {
    DfaDraft draft;
    draft_begin(&draft, builder, &(Reading){.phase = PHASE_START}, sizeof(Reading));
    for (Slice name; draft_next(&draft, &name);) {
        Reading reading;
        memcpy(&reading, name.bytes, sizeof reading);
        for (int byte = '-' - 1; byte <= '9'; byte++) {
            Reading next = read_next(limits, reading, (char)byte);
            draft_add_edge(&draft, byte, &next, sizeof next);
        }
        draft_add_edge(&draft, LAST_CHARACTER, &(Reading){.phase = PHASE_DEAD}, sizeof(Reading));
        draft_end_state(&draft, may_end(limits, reading));
    }
    return draft_finish(&draft);
}

static const Dfa *any_number(GrammarBuilder *builder) {
    Slice pattern = slice_of("^-?(0|[1-9]\\d{0,19})(\\.\\d{1,20})?([eE][+-]?\\d\\d?)?$");
    return regex_search(builder, pattern, false);
}

Rule number_rule(Compiler *compiler, const Terms *terms, bool is_integer) {
    GrammarBuilder *builder = compiler->builder;
    Limits limits;
    memset(&limits, 0, sizeof limits); // Its padding too, for it is a key.
    limits.is_integer = is_integer || terms_find(terms, "multipleOf");
    read_bound(compiler, terms, false, &limits);
    read_bound(compiler, terms, true, &limits);
    limits.divisor = find_divisor(compiler, terms);
    if (limits.divisor > 1) {
        compiler_blame(compiler, "multipleOf");
    }
    uint32_t place;
    Rule rule = builder_recall(builder, &limits, sizeof limits, &place);
    if (rule != RULE_NEVER) {
        return rule;
    }
    bool is_free = !limits.is_integer && !limits.bounds[0].is_set && !limits.bounds[1].is_set;
    Language language = language_of(is_free ? any_number(builder) : explore(builder, &limits));
    return builder_remember(builder, place, machine_rule(builder, language, SPELLING_RAW));
}
