#include "text/grammar/expression.h"
#include "text/grammar/machine.h"

Rule grammar_text(GrammarBuilder *builder, const Slice *stops, size_t count) {
    const Dfa *dfa = dfa_not(builder, dfa_containing(builder, stops, count));
    return machine_rule(builder, language_of(dfa), SPELLING_RAW);
}
