#include "text/grammar/schema/string_limits.h"

#include "base/checked.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema/terms.h"

// From the year 1000, with the leap days of the Gregorian calendar.
#define FOURS "(0[48]|[2468][048]|[13579][26])"
#define DATE                                                                                           \
    "([1-9]\\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)" \
    "|([1-9]\\d" FOURS "|([2468][048]|[13579][26])00)-02-29)"
#define HOUR "([01]\\d|2[0-3])"
#define TIME HOUR ":[0-5]\\d:[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" HOUR ":[0-5]\\d)"
#define AMOUNT "\\d{1,9}"
#define CLOCK "T(" AMOUNT "H(" AMOUNT "M(" AMOUNT "S)?)?|" AMOUNT "M(" AMOUNT "S)?|" AMOUNT "S)"
#define DAYS "(" AMOUNT "Y(" AMOUNT "M(" AMOUNT "D)?)?|" AMOUNT "M(" AMOUNT "D)?|" AMOUNT "D)"
#define LABEL "[A-Za-z0-9]+(-[A-Za-z0-9]+)*"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define HEX "[0-9a-fA-F]"
#define GROUP HEX "{1,4}"
#define GROUPS(most) "(" GROUP "(:" GROUP "){0," #most "})?"
#define URI_PART "([\\w.~!$&'()*+,;=:@/?-]|%" HEX "{2})"

// Any other format is an annotation.
static const struct {
    const char *name;
    const char *pattern;
} FORMATS[] = {
    {"date", "^" DATE "$"},
    {"time", "^" TIME "$"},
    {"date-time", "^" DATE "T" TIME "$"},
    {"duration", "^P(" DAYS "(" CLOCK ")?|" CLOCK "|" AMOUNT "W)$"},
    {"email", "^[\\w+-]+(\\.[\\w+-]+)*@(" LABEL "\\.)+[A-Za-z]{2,}$"},
    {"hostname", "^" LABEL "(\\." LABEL ")*$"},
    {"ipv4", "^(" OCTET "\\.){3}" OCTET "$"},
    {"ipv6",
     "^((" GROUP ":){7}" GROUP "|" GROUPS(2) "::" GROUPS(3) "|" GROUPS(4) "::" GROUPS(1) ")$"},
    {"uri", "^[a-z][a-z0-9+.-]*:" URI_PART "+(#" URI_PART "*)?$"},
    {"uuid", "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$"},
};

static void limit(Compiler *compiler, Language *language, const char *keyword, Slice pattern) {
    compiler_blame(compiler, keyword);
    GrammarBuilder *builder = compiler->builder;
    language->dfa = dfa_both(builder, language->dfa, regex_search(builder, pattern, false));
}

Language string_language(Compiler *compiler, const Terms *terms) {
    Language language = {dfa_any(), terms_least(terms, "minLength"),
                         terms_most(terms, "maxLength")};
    if (language.least > 0) {
        compiler_blame(compiler, "minLength");
    }
    for (size_t i = 0; i < terms->schema_count; i++) {
        // A pattern beside a format is its author's reading of that format, which may be wider.
        const Json *pattern = term_get(terms, i, "pattern");
        if (pattern) {
            limit(compiler, &language, "pattern", pattern->text);
            continue;
        }
        const Json *format = term_get(terms, i, "format");
        for (size_t f = 0; f < COUNT_OF(FORMATS); f++) {
            if (json_is_text(format, FORMATS[f].name)) {
                limit(compiler, &language, "format", slice_of(FORMATS[f].pattern));
            }
        }
    }
    return language;
}

bool language_has(Compiler *compiler, Language language, Slice text) {
    size_t count = 0;
    for (size_t i = 0; i < text.length; i++) {
        count += (text.bytes[i] & 0xC0) != 0x80;
    }
    return dfa_accepts(compiler->builder, language.dfa, text) && count >= language.least &&
           count <= language.most;
}
