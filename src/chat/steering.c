#include "chat/steering.h"

#include "base/checked.h"
#include "chat/reply_grammar.h"
#include "chat/thought_budget.h"
#include "engine/grammar_constraint.h"

// A thinking budget leaves the answer a quarter of the reply's tokens, up to so many.
#define ANSWER_RESERVE 1024

static bool hold_to_grammar(Assistant *assistant, const ChatRequest *chat,
                            const ReplySyntax *syntax, bool may_think, Arena *arena,
                            ReplyRequest *request, Error *error) {
    const Grammar *grammar =
        reply_grammar_build(assistant_tokenizer(assistant), chat, syntax, may_think, arena, error);
    const Lexicon *lexicon = grammar ? assistant_lexicon(assistant, error) : NULL;
    request->constraint = lexicon ? grammar_constraint(arena, grammar, lexicon, error) : NULL;
    return request->constraint != NULL;
}

static size_t fit_budget(const Assistant *assistant, const ReplyRequest *request, size_t budget) {
    Settings settings = request->settings;
    settings_inherit(&settings, assistant_settings(assistant));
    size_t context = assistant_model_info(assistant)->context;
    size_t room = size_min(settings_max_tokens(&settings),
                           context - size_min(context, request->prompt_length));
    return size_min(budget, room - size_min(room / 4, ANSWER_RESERVE));
}

bool steering_prepare(Assistant *assistant, const ChatRequest *chat, const ReplySyntax *syntax,
                      bool may_think, Arena *arena, ReplyRequest *request, Error *error) {
    if (reply_grammar_is_needed(chat) &&
        !hold_to_grammar(assistant, chat, syntax, may_think, arena, request, error)) {
        return false;
    }
    const Thinking *thinking = &chat->thinking;
    if (!thinking->has_budget || thinking->budget == SIZE_MAX ||
        syntax->thoughts == THOUGHTS_NONE) {
        return true;
    }
    size_t budget = fit_budget(assistant, request, thinking->budget);
    request->constraint = thought_budget(assistant_tokenizer(assistant), syntax, budget,
                                         request->constraint, arena, error);
    return request->constraint != NULL;
}
