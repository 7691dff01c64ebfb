#include "text/tokenizer/regex_dialect.h"

#include "base/checked.h"
#include "text/tokenizer/characters.h"

typedef struct {
    Slice source;
    size_t at;
    size_t construct; // Where the construct being read began.
    bool recent;
    bool in_class;
    size_t depth;
    size_t caseless_depth; // The depth of the outermost open (?i: group, or 0.
    Buffer *out;
} Translator;

static Slice rest(const Translator *translator) {
    return text_between(translator->source, translator->at, translator->source.length);
}

static bool take(Translator *translator, const char *text) {
    bool found = slice_starts_with(rest(translator), text);
    translator->at += found ? strlen(text) : 0;
    return found;
}

static bool is_one_of(char byte, const char *set) {
    return byte != '\0' && strchr(set, byte);
}

// Takes up to `limit` bytes that are in `set`.
static Slice take_run(Translator *translator, const char *set, size_t limit) {
    Slice run = {rest(translator).bytes, 0};
    limit = size_min(limit, rest(translator).length);
    while (run.length < limit && is_one_of(run.bytes[run.length], set)) {
        run.length++;
    }
    translator->at += run.length;
    return run;
}

static bool copy_construct(Translator *translator) {
    Slice read = text_between(translator->source, translator->construct, translator->at);
    buffer_append(translator->out, read.bytes, read.length);
    return true;
}

static bool write_text(Translator *translator, const char *text) {
    buffer_append_text(translator->out, text);
    return true;
}

// A general category such as L or Lu. Those under C are left out, since they lose characters with
// each version of Unicode, and a class can only be added to.
static bool write_category(Translator *translator, Slice name, bool negated) {
    if (name.length == 0 || !is_one_of(name.bytes[0], "LMNPSZ") || translator->caseless_depth ||
        (negated && translator->in_class)) {
        return false;
    }
    const char *opening = translator->in_class ? "" : negated ? "[^" : "[";
    buffer_printf(translator->out, "%s\\p{%.*s}", opening, SLICE_ARGS(name));
    for (size_t i = 0; translator->recent && i < unicode_recent_categories_count; i++) {
        const CategoryRange *range = &unicode_recent_categories[i];
        if (memcmp(range->category, name.bytes, name.length) == 0) {
            buffer_printf(translator->out, "\\x{%X}-\\x{%X}", (unsigned)range->codes.first,
                          (unsigned)range->codes.last);
        }
    }
    return write_text(translator, translator->in_class ? "" : "]");
}

static bool translate_category(Translator *translator, bool negated) {
    Slice name = take_run(translator, "LMNPSZ", 1);
    name.length += take_run(translator, "cdefiklmnopstu", 1).length;
    return take(translator, "}") && write_category(translator, name, negated);
}

// \xHH above 7F is a raw byte to Oniguruma.
static bool translate_code_point(Translator *translator) {
    static const char hex[] = "0123456789abcdefABCDEF";
    Slice digits = {0};
    bool valid = false;
    if (take(translator, "x{")) {
        digits = take_run(translator, hex, 6);
        valid = take(translator, "}");
    } else if (take(translator, "x")) {
        digits = take_run(translator, hex, 2);
        valid = digits.length == 2 && digits.bytes[0] < '8';
    } else if (take(translator, "u")) {
        digits = take_run(translator, hex, 4);
        valid = digits.length == 4;
    }
    if (valid) {
        buffer_printf(translator->out, "\\x{%.*s}", SLICE_ARGS(digits));
    }
    return valid && !translator->caseless_depth;
}

static bool translate_escape(Translator *translator) {
    if (take_run(translator, "rntfAzZ !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~", 1).length) {
        return copy_construct(translator);
    }
    // To PCRE2, \s includes U+180E and \v is any vertical space.
    if (take(translator, "s")) {
        return write_text(translator, "\\p{White_Space}");
    }
    if (take(translator, "S")) {
        return write_text(translator, "\\P{White_Space}");
    }
    if (take(translator, "v")) {
        return write_text(translator, "\\x0B");
    }
    bool negated = is_one_of(*rest(translator).bytes, "DP");
    if (take(translator, "d") || take(translator, "D")) {
        return write_category(translator, slice_of("Nd"), negated);
    }
    if (take(translator, "p{") || take(translator, "P{")) {
        return translate_category(translator, negated);
    }
    return translate_code_point(translator);
}

static bool translate_group(Translator *translator) {
    translator->depth++;
    if (take(translator, "?i:")) {
        if (!translator->caseless_depth) {
            translator->caseless_depth = translator->depth;
        }
        return copy_construct(translator);
    }
    bool known = take(translator, "?:") || take(translator, "?=") || take(translator, "?!") ||
                 take(translator, "?<=") || take(translator, "?<!") || take(translator, "?>");
    return (known || !take_run(translator, "?*", 1).length) && copy_construct(translator);
}

// To Oniguruma, {n,m}+ and {n}? are a repeat of a repeat.
static bool translate_repeat(Translator *translator) {
    Slice least = take_run(translator, "0123456789", SIZE_MAX);
    bool is_range = take(translator, ",");
    Slice most = take_run(translator, "0123456789", SIZE_MAX);
    if (least.length + most.length == 0 || !take(translator, "}")) {
        translator->at = translator->construct + 1;
        return write_text(translator, "\\{");
    }
    buffer_printf(translator->out, "{%s%.*s%s%.*s}", least.length ? "" : "0", SLICE_ARGS(least),
                  is_range ? "," : "", SLICE_ARGS(most));
    return !take(translator, "+") && (is_range || !take(translator, "?"));
}

// Oniguruma folds one character to several, so that (?i:ss) matches a sharp s.
static bool folds_differently(Slice text) {
    static const char *const pairs[] = {"ss", "st", "ff", "fi", "fl"};
    for (size_t i = 0; text.length >= 2 && i < COUNT_OF(pairs); i++) {
        if ((text.bytes[0] | 0x20) == pairs[i][0] && (text.bytes[1] | 0x20) == pairs[i][1]) {
            return true;
        }
    }
    return (uint8_t)text.bytes[0] >= 0x80;
}

static bool translate_construct(Translator *translator) {
    if (take(translator, "\\")) {
        return translate_escape(translator);
    }
    if (translator->in_class) {
        // Oniguruma nests classes and intersects them.
        if (take(translator, "[") || take(translator, "&&")) {
            return false;
        }
        if (take(translator, "]")) {
            translator->in_class = false;
            return copy_construct(translator);
        }
    } else if (take(translator, "[")) {
        translator->in_class = true;
        take(translator, "^");
        take(translator, "]");
        return copy_construct(translator);
    } else if (take(translator, "(")) {
        return translate_group(translator);
    } else if (take(translator, "{")) {
        return translate_repeat(translator);
    } else if (translator->depth > 0 && take(translator, ")")) {
        if (translator->depth-- == translator->caseless_depth) {
            translator->caseless_depth = 0;
        }
        return copy_construct(translator);
    }
    bool differs = translator->caseless_depth && folds_differently(rest(translator));
    character_next(translator->source, &translator->at);
    return !differs && copy_construct(translator);
}

bool regex_translate(Slice source, bool recent, Buffer *out, Error *error) {
    Translator translator = {.source = source, .recent = recent, .out = out};
    while (translator.at < source.length) {
        translator.construct = translator.at;
        if (!translate_construct(&translator)) {
            Slice from_there = text_between(source, translator.construct, source.length);
            return error_set(error, ERROR_UNSUPPORTED,
                             "the syntax at the start of \"%.*s\" is not supported",
                             SLICE_ARGS(from_there));
        }
    }
    return buffer_check(out, error);
}
