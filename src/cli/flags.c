#include "cli/flags.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "base/slice.h"
#include "cli/flag_table.h"
#include "cli/spelling.h"

#define HELP_COLUMN 30

static bool parse_integer(const char *text, size_t *integer) {
    char *end;
    errno = 0;
    *integer = strtoull(text, &end, 10);
    return isdigit((unsigned char)*text) && !*end && errno == 0;
}

static bool parse_real(const char *text, double *real) {
    char *end;
    *real = strtod(text, &end);
    return end != text && !*end;
}

static bool is_choice(const char *choices, const char *text) {
    while (*choices) {
        Slice choice = {choices, strcspn(choices, "|")};
        if (slice_is(choice, text)) {
            return true;
        }
        choices += choice.length + (choices[choice.length] == '|');
    }
    return false;
}

static bool in_range(const FlagSpec *spec, double number) {
    return number >= spec->minimum && number <= spec->maximum;
}

static bool parse_value(const FlagSpec *spec, const char *text, FlagValue *value, Error *error) {
    value->text = text;
    value->integer = 0;
    if (spec->word && strcmp(text, spec->word) == 0) {
        return true;
    }
    switch (spec->type) {
    case VALUE_INTEGER:
        return (parse_integer(text, &value->integer) && in_range(spec, (double)value->integer)) ||
               error_set(error, ERROR_INVALID,
                         "%s takes a whole number from %.0f to %zu%s%s, not '%s'", spec->name,
                         spec->minimum, spec->maximum < 0x1p64 ? (size_t)spec->maximum : SIZE_MAX,
                         spec->word ? " or " : "", spec->word ? spec->word : "", text);
    case VALUE_REAL:
        return (parse_real(text, &value->real) && in_range(spec, value->real)) ||
               error_set(error, ERROR_INVALID, "%s takes a number from %g to %g, not '%s'",
                         spec->name, spec->minimum, spec->maximum, text);
    case VALUE_CHOICE:
        parse_integer(text, &value->integer);
        return is_choice(spec->placeholder, text) ||
               error_set(error, ERROR_INVALID, "%s takes one of %s, not '%s'", spec->name,
                         spec->placeholder, text);
    default:
        return *text || error_set(error, ERROR_INVALID, "%s cannot be empty", spec->name);
    }
}

static bool find_flag(CommandId command, Slice name, FlagId *found, Error *error) {
    bool known = false;
    Spelling spelling = {.typed = name};
    for (FlagId id = 0; id < FLAG_COUNT; id++) {
        bool matches = slice_is(name, flag_table[id].name);
        known |= matches;
        if (!(flag_table[id].commands & command)) {
            continue;
        }
        if (matches) {
            *found = id;
            return true;
        }
        spelling_offer(&spelling, flag_table[id].name);
    }
    if (known) {
        return error_set(error, ERROR_INVALID, "this command does not take %.*s", SLICE_ARGS(name));
    }
    return error_set(error, ERROR_INVALID, "unknown flag %.*s%s", SLICE_ARGS(name), spelling.hint);
}

static bool remember_repeat(Flags *flags, FlagId id, const char *text, Error *error) {
    if (flags->repeat_count == FLAG_MAX_REPEATS) {
        return error_set(error, ERROR_INVALID, "%s passes the limit of %d repeated flags",
                         flag_table[id].name, FLAG_MAX_REPEATS);
    }
    flags->repeats[flags->repeat_count].id = id;
    flags->repeats[flags->repeat_count++].text = text;
    return true;
}

// Reads the flag at `*at`, and moves `*at` to its value if that is the next word.
static bool parse_flag(CommandId command, char **words, size_t count, size_t *at, Flags *flags,
                       Error *error) {
    const char *word = strcmp(words[*at], "-h") == 0 ? "--help" : words[*at];
    Slice name = {word, strcspn(word, "=")};
    const char *text = word[name.length] ? word + name.length + 1 : NULL;
    FlagId id;
    if (!find_flag(command, name, &id, error)) {
        return false;
    }
    const FlagSpec *spec = &flag_table[id];
    flags->values[id].given = true;
    if (spec->type == VALUE_NONE) {
        return !text || error_set(error, ERROR_INVALID, "%s takes no value", spec->name);
    }
    if (!text) {
        if (*at + 1 == count || slice_starts_with(slice_of(words[*at + 1]), "--")) {
            return error_set(error, ERROR_INVALID, "%s needs a value, as in %s=%s", spec->name,
                             spec->name, spec->placeholder);
        }
        text = words[++*at];
    }
    return parse_value(spec, text, &flags->values[id], error) &&
           (spec->type != VALUE_TEXTS || remember_repeat(flags, id, text, error));
}

static bool fill_in_missing(CommandId command, Flags *flags, Error *error) {
    for (FlagId id = 0; id < FLAG_COUNT; id++) {
        const FlagSpec *spec = &flag_table[id];
        if (!(spec->commands & command) || flag_given(flags, id)) {
            continue;
        }
        if (spec->required & command) {
            return error_set(error, ERROR_INVALID, "%s is required", spec->name);
        }
        if (spec->fallback && !parse_value(spec, spec->fallback, &flags->values[id], error)) {
            return false;
        }
    }
    return true;
}

// So "-", "-5 + 3 =" and "- a list" are arguments.
static bool looks_like_flag(const char *word) {
    return word[0] == '-' && (word[1] == '-' || isalpha((unsigned char)word[1]));
}

bool flags_parse(CommandId command, char **words, size_t count, Flags *flags, Error *error) {
    *flags = (Flags){0};
    bool flags_ended = false;
    for (size_t at = 0; at < count; at++) {
        if (!flags_ended && strcmp(words[at], "--") == 0) {
            flags_ended = true;
        } else if (!flags_ended && looks_like_flag(words[at])) {
            if (!parse_flag(command, words, count, &at, flags, error)) {
                return false;
            }
        } else if (flags->argument) {
            return error_set(error, ERROR_INVALID,
                             "unexpected argument '%s'; text with spaces needs quotes", words[at]);
        } else {
            flags->argument = words[at];
        }
    }
    return flag_given(flags, FLAG_HELP) || fill_in_missing(command, flags, error);
}

void flags_print_help(CommandId command, FILE *out) {
    for (FlagId id = 0; id < FLAG_COUNT; id++) {
        const FlagSpec *spec = &flag_table[id];
        if (!(spec->commands & command)) {
            continue;
        }
        int width = fprintf(out, "  %s %s ", spec->name, spec->placeholder);
        fprintf(out, "%*s%s", width < HELP_COLUMN ? HELP_COLUMN - width : 0, "", spec->help);
        if (spec->fallback) {
            fprintf(out, " (default: %s)", spec->fallback);
        }
        fputs(spec->required & command ? " (required)\n" : "\n", out);
    }
}
