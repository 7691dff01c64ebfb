// One checkpoint, ready to answer: its tokenizer, chat template, defaults and running engine.
// Every call but assistant_close is safe from any thread.
#pragma once

#include "chat/chat_template.h"
#include "chat/drafting.h"
#include "chat/intact_files.h"
#include "chat/settings.h"
#include "chat/template_traits.h"
#include "engine/engine.h"
#include "models/plan.h"
#include "models/work.h"
#include "text/matcher.h"

typedef struct Assistant Assistant;

// A zeroed field asks for the default.
typedef struct {
    const char *name;               // A folder, or a hub id. Required.
    bool update;                    // Ask the hub for a newer revision.
    const char *chat_template_file; // Replaces the checkpoint's template.
    size_t memory_limit;            // assistant_default_memory_limit.
    Budget *budget;                 // Borrowed, in place of one of `memory_limit`.
    bool limits_process;            // The limit also covers the program's code and libraries.
    ModelOptions model;
    EngineOptions engine;
    DraftOptions drafts;
    Settings settings; // They beat the checkpoint's own.
    Log log;
} AssistantOptions;

// What is free now, less a reserve.
size_t assistant_default_memory_limit(void);

// Reads the small files before the weights, so that their errors come at once.
Assistant *assistant_open(const AssistantOptions *options, Error *error);
// What assistant_open would choose. The name may also be a bare config.json or its folder, and
// nothing else is downloaded. Unless `bits` is 0, the weights are sized as if converted to so many.
bool assistant_forecast(const AssistantOptions *options, size_t bits, Forecast *forecast,
                        Error *error);
// The plan alone, at little cost, from the config.json of the folder that `name` must be.
bool assistant_sketch_plan(const AssistantOptions *options, Plan *plan, Error *error);
// From the same, as plan_ceilings.
bool assistant_sketch_ceilings(const AssistantOptions *options, Ceiling *ceilings, size_t count,
                               Error *error);
// Fails every live and later reply with ERROR_CANCELLED.
void assistant_shut_down(Assistant *assistant);
// Its replies, and all else taken from its budget, must be freed first. NULL is accepted.
void assistant_close(Assistant *assistant);

// All of these live as long as the assistant.
Budget *assistant_budget(Assistant *assistant);
const char *assistant_folder(const Assistant *assistant);
const Plan *assistant_plan(const Assistant *assistant);
Engine *assistant_engine(Assistant *assistant);
const Tokenizer *assistant_tokenizer(const Assistant *assistant);
const ModelInfo *assistant_model_info(const Assistant *assistant);
// As plan_guess_decode_speed.
double assistant_guessed_speed(const Assistant *assistant);
// Bytes in use now.
size_t assistant_gpu_memory(const Assistant *assistant);
// As model_expert_stats.
bool assistant_expert_stats(const Assistant *assistant, ExpertStats *stats);
// The options' settings over the checkpoint's.
const Settings *assistant_settings(const Assistant *assistant);
// The tokens that end a reply.
const int32_t *assistant_stop_tokens(const Assistant *assistant, size_t *count);
// Made when it is first asked for.
const Lexicon *assistant_lexicon(Assistant *assistant, Error *error);

// Whether it has a tower for that kind.
bool assistant_takes(const Assistant *assistant, MediaKind kind);
IntactFiles *assistant_intact_files(Assistant *assistant);

const TemplateTraits *assistant_traits(const Assistant *assistant);
// Logs, the first time, that the template has no syntax for tools.
void assistant_warn_of_generic_calls(Assistant *assistant);

// The prompt lives in `arena`. ERROR_INVALID if there is no chat template, or it refuses.
bool assistant_render(const Assistant *assistant, const Conversation *conversation, Arena *arena,
                      RenderedPrompt *prompt, Error *error);
// Appends the rendered prompt's tokens. Only the template's own text can spell a control token.
bool assistant_encode_rendered(const Assistant *assistant, const RenderedPrompt *prompt,
                               TokenList *tokens, Error *error);
// Both in one.
bool assistant_encode_chat(const Assistant *assistant, const Conversation *conversation,
                           TokenList *tokens, Error *error);
// Appends the tokens of raw text, which may spell control tokens. `add_special` lets the
// tokenizer add its BOS. Text that is not UTF-8 gives ERROR_INVALID.
bool assistant_encode_text(const Assistant *assistant, Slice text, bool add_special,
                           TokenList *tokens, Error *error);
// The same for a raw prompt. Like a rendered one, it gives ERROR_CONTEXT_FULL at once if it is far
// too long for the context.
bool assistant_encode_prompt(const Assistant *assistant, Slice text, TokenList *tokens,
                             Error *error);
// Appends the tokens' text, control tokens included. An unknown id gives ERROR_INVALID.
bool assistant_decode(const Assistant *assistant, const int32_t *tokens, size_t count, Buffer *out,
                      Error *error);
