#include "chat/reply_grammar.h"

#include "base/checked.h"

typedef struct {
    GrammarBuilder *builder;
    const ChatRequest *chat;
    const ReplySyntax *syntax;
    Arena scratch;
    Error *error;
} Draft;

static bool forces_call(const ChatRequest *chat) {
    return chat->tool_choice == TOOL_CHOICE_REQUIRED || chat->tool_choice == TOOL_CHOICE_NAMED;
}

bool reply_grammar_is_needed(const ChatRequest *chat) {
    bool has_strict = false;
    for (size_t i = 0; i < chat->tool_count && chat->tool_choice == TOOL_CHOICE_AUTO; i++) {
        has_strict |= chat->tools[i].strict;
    }
    bool bars_calls = chat->tool_choice == TOOL_CHOICE_NONE && chat->tool_count > 0;
    return has_strict || bars_calls || forces_call(chat) || chat->response_schema;
}

static Rule literal(const Draft *draft, const char *text) {
    return grammar_literal(draft->builder, slice_of(text));
}

static Rule marker(const Draft *draft, const char *text) {
    return grammar_marker(draft->builder, slice_of(text));
}

static Rule line_breaks(const Draft *draft) {
    return grammar_repeat(draft->builder, literal(draft, "\n"), 0, 2);
}

// A forced call follows its schema too, where that can be enforced.
static bool build_arguments(Draft *draft, const Tool *tool, Rule *rule) {
    CallSyntax calls = draft->syntax->calls;
    SchemaOptions options = {.notation = calls == CALLS_XML     ? NOTATION_XML
                                         : calls == CALLS_GEMMA ? NOTATION_GEMMA
                                                                : NOTATION_JSON,
                             .is_arguments = true};
    static const JsonMember closed = {{"additionalProperties", 20}, {.type = JSON_BOOL}};
    static const Json no_parameters = {.type = JSON_OBJECT, .count = 1, .members = &closed};
    if (tool->strict || forces_call(draft->chat)) {
        const Json *schema = tool->parameters ? tool->parameters : &no_parameters;
        if (grammar_schema(draft->builder, schema, options, rule, draft->error)) {
            return true;
        }
        if (tool->strict || draft->error->code == ERROR_MEMORY) {
            return error_prefix(draft->error, "tools: the parameters of '%.*s'",
                                SLICE_ARGS(tool->name));
        }
    }
    return grammar_schema(draft->builder, NULL, options, rule, draft->error);
}

// All of a call from its name on, as templates write it.
static bool build_body(Draft *draft, const Tool *tool, Rule *rule) {
    static const char *const joints[] = {[CALLS_GENERIC] = "\", \"arguments\": ",
                                         [CALLS_JSON] = "\", \"arguments\": ",
                                         [CALLS_XML] = ">\n",
                                         [CALLS_GEMMA] = "",
                                         [CALLS_LLAMA] = "\", \"parameters\": "};
    Rule arguments;
    if (!build_arguments(draft, tool, &arguments)) {
        return false;
    }
    *rule = GRAMMAR_SEQUENCE(draft->builder, grammar_literal(draft->builder, tool->name),
                             literal(draft, joints[draft->syntax->calls]), arguments);
    return true;
}

static Rule enclose(const Draft *draft, Rule body) {
    GrammarBuilder *builder = draft->builder;
    CallSyntax calls = draft->syntax->calls;
    if (calls == CALLS_LLAMA) {
        return GRAMMAR_SEQUENCE(builder, literal(draft, "{\"name\": \""), body,
                                literal(draft, "}"));
    }
    const char *before = calls == CALLS_GEMMA ? "call:"
                         : calls == CALLS_XML ? "\n<function="
                                              : "\n{\"name\": \"";
    const char *behind = calls == CALLS_GEMMA ? "" : calls == CALLS_XML ? "</function>\n" : "}\n";
    Markers markers = call_markers(calls);
    return GRAMMAR_SEQUENCE(builder, marker(draft, markers.open), literal(draft, before), body,
                            literal(draft, behind), marker(draft, markers.close));
}

// One or more.
static bool build_calls(Draft *draft, Rule *rule) {
    const ChatRequest *chat = draft->chat;
    bool is_named = chat->tool_choice == TOOL_CHOICE_NAMED;
    const Tool *tools =
        is_named ? tool_find(chat->tools, chat->tool_count, chat->chosen_tool) : chat->tools;
    size_t count = is_named ? 1 : chat->tool_count;
    Rule *bodies = arena_alloc(&draft->scratch, size_mul(count, sizeof *bodies), draft->error);
    for (size_t i = 0; bodies && i < count; i++) {
        if (!build_body(draft, &tools[i], &bodies[i])) {
            return false;
        }
    }
    if (!bodies) {
        return false;
    }
    GrammarBuilder *builder = draft->builder;
    Rule call = enclose(draft, grammar_choice(builder, bodies, count));
    Rule more = grammar_repeat(builder, GRAMMAR_SEQUENCE(builder, line_breaks(draft), call), 0,
                               draft->syntax->single_call ? 0 : GRAMMAR_UNBOUNDED);
    *rule = GRAMMAR_SEQUENCE(builder, call, more);
    return true;
}

// Text in which the parser can find no call.
static Rule build_prose(const Draft *draft) {
    CallSyntax calls = draft->syntax->calls;
    if (calls == CALLS_LLAMA) {
        Slice openings[] = {slice_of("{\"name\""), slice_of("{\"type\": \"function\""),
                            slice_of("{\"parameters\"")};
        return grammar_text(draft->builder, openings, COUNT_OF(openings));
    }
    Slice openings[] = {slice_of(call_markers(calls).open), slice_of("<function=")};
    return grammar_text(draft->builder, openings, calls == CALLS_XML ? 2 : 1);
}

static bool build_answer(Draft *draft, Rule *rule) {
    GrammarBuilder *builder = draft->builder;
    const ChatRequest *chat = draft->chat;
    Rule calls = RULE_NEVER;
    if (draft->syntax->tool_count > 0 && !build_calls(draft, &calls)) {
        return false;
    }
    if (forces_call(chat)) {
        *rule = calls;
        return true;
    }
    if (!chat->response_schema) {
        // The parser sees one of Llama's calls only at the start of a line.
        const char *joint = draft->syntax->calls == CALLS_LLAMA ? "\n" : "";
        Rule prose = build_prose(draft);
        *rule = GRAMMAR_CHOICE(builder, prose, calls,
                               GRAMMAR_SEQUENCE(builder, prose, literal(draft, joint), calls));
        return true;
    }
    Rule value;
    if (!grammar_schema(builder, chat->response_schema, (SchemaOptions){0}, &value, draft->error)) {
        return false;
    }
    *rule = GRAMMAR_CHOICE(builder, value, calls);
    return true;
}

static Rule build_thought(const Draft *draft, bool may_think) {
    GrammarBuilder *builder = draft->builder;
    if (!draft->syntax->starts_in_thought && !may_think) {
        return RULE_EMPTY;
    }
    Markers markers = thought_markers(draft->syntax->thoughts);
    // Where the answer may be empty, the parser would take a call from the thought, unchecked.
    bool bars_calls = !forces_call(draft->chat) && !draft->chat->response_schema &&
                      draft->syntax->calls != CALLS_LLAMA;
    Slice stops[] = {slice_of(markers.close), slice_of(call_markers(draft->syntax->calls).open),
                     slice_of("<function=")};
    Rule rest =
        GRAMMAR_SEQUENCE(builder, grammar_text(builder, stops, bars_calls ? COUNT_OF(stops) : 1),
                         marker(draft, markers.close), line_breaks(draft));
    if (draft->syntax->starts_in_thought) {
        return rest;
    }
    return grammar_optional(builder, GRAMMAR_SEQUENCE(builder, marker(draft, markers.open), rest));
}

const Grammar *reply_grammar_build(const Tokenizer *tokenizer, const ChatRequest *chat,
                                   const ReplySyntax *syntax, bool may_think, Arena *arena,
                                   Error *error) {
    GrammarBuilder *builder = grammar_builder_create(arena->budget, tokenizer, error);
    if (!builder) {
        return NULL;
    }
    Draft draft = {builder, chat, syntax, {.budget = arena->budget}, error};
    const Grammar *grammar = NULL;
    Rule answer;
    if (build_answer(&draft, &answer)) {
        Rule reply = GRAMMAR_SEQUENCE(builder, build_thought(&draft, may_think), answer);
        grammar = grammar_finish(builder, reply, arena, error);
    }
    arena_free(&draft.scratch);
    grammar_builder_free(builder);
    return grammar;
}
