#include "chat/template_traits.h"

// Each text that a probe looks for is a word that no template has.
#define MESSAGE(role, text) "{\"role\":\"" role "\",\"content\":\"" text "\""
#define SYSTEM MESSAGE("system", "Qsystem") "}"
#define USER MESSAGE("user", "Quser") "}"
#define ANSWER MESSAGE("assistant", "Qanswer") ",\"reasoning_content\":\"Qthought\"}"
#define RESULT MESSAGE("tool", "Qresult") ",\"tool_call_id\":\"123456789\"}"
#define RESULT_OF(parts) \
    "{\"role\":\"tool\",\"tool_call_id\":\"123456789\",\"content\":[" parts "]}"
#define TEXT_PART "{\"type\":\"text\",\"text\":\"Qresult\"}"
#define IMAGE_PART "{\"type\":\"image\",\"Qunread\":0}"
#define CALL                                                                        \
    "{\"id\":\"123456789\",\"type\":\"function\",\"function\":{\"name\":\"Qname\"," \
    "\"arguments\":{\"Qkey\":\"Qvalue\"}}}"
#define CALLING(text, calls) MESSAGE("assistant", text) ",\"tool_calls\":[" calls "]}"
#define TOOLS                                                                              \
    ",\"tools\":[{\"type\":\"function\",\"function\":{\"name\":\"Qname\",\"description\":" \
    "\"Qpurpose\",\"parameters\":{\"type\":\"object\",\"properties\":{\"Qkey\":{\"type\":" \
    "\"string\",\"description\":\"\"}},\"required\":[\"Qkey\"]}}}]"
#define PROBE(messages, more) "{\"messages\":[" messages "]" more "}"
#define THINKING(value) ",\"variables\":{\"enable_thinking\":" value "}"

typedef struct {
    const ChatTemplate *template;
    Arena arena;
    Error failure; // A want of memory.
} Prober;

// Empty if the template refuses. `probe` is NULL after a failure.
static const char *render(Prober *prober, const char *probe) {
    Error error = prober->failure;
    const Json *parts =
        probe ? json_parse(&prober->arena, slice_of(probe), (JsonOptions){0}, &error) : NULL;
    Conversation conversation = {json_get(parts, "messages"), json_get(parts, "tools"),
                                 json_get(parts, "variables"), .add_generation_prompt = true,
                                 .is_tiny = true};
    RenderedPrompt prompt;
    if (parts &&
        chat_template_render(prober->template, &conversation, &prober->arena, &prompt, &error)) {
        return prompt.text.bytes;
    }
    if (error.code == ERROR_MEMORY) {
        prober->failure = error;
    }
    return "";
}

// What follows `word`, or NULL. It accepts NULL, so searches chain.
static const char *after(const char *text, const char *word) {
    const char *found = text ? strstr(text, word) : NULL;
    return found ? found + strlen(word) : NULL;
}

static CallSyntax find_calls(Prober *prober) {
    const char *text = render(prober, PROBE(USER "," CALLING("", CALL) "," RESULT, TOOLS));
    const char *turn = after(text, "Quser");
    if (!after(text, "Qpurpose") || !after(turn, "Qvalue")) {
        return CALLS_GENERIC;
    }
    if (after(turn, "<|tool_call>call:Qname{")) {
        return CALLS_GEMMA;
    }
    if (after(after(turn, "<tool_call>"), "<function=Qname>") && after(turn, "<parameter=Qkey>")) {
        return CALLS_XML;
    }
    const char *body = after(turn, "<tool_call>");
    if (body && body[strspn(body, " \n")] == '{') {
        return CALLS_JSON;
    }
    return after(turn, "{\"name\": \"Qname\", \"parameters\": {\"Qkey\"") ? CALLS_LLAMA
                                                                          : CALLS_GENERIC;
}

static ThoughtSyntax find_thoughts(Prober *prober) {
    const char *const texts[] = {
        render(prober, PROBE(USER, THINKING("true"))),
        render(prober, PROBE(USER, THINKING("false"))),
        render(prober, PROBE(USER "," ANSWER, THINKING("true"))),
        render(prober,
               PROBE(USER "," MESSAGE("assistant", "") ",\"reasoning_content\":\"Qthought\","
                                                       "\"tool_calls\":[" CALL "]}",
                     THINKING("true"))),
    };
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++) {
        if (after(texts[i], "<|channel>thought")) {
            return THOUGHTS_CHANNEL;
        }
        if (after(texts[i], "<think>")) {
            return THOUGHTS_TAGS;
        }
    }
    // Some only show it by cutting the thinking out of earlier replies.
    const char *text = render(
        prober, PROBE(USER "," MESSAGE("assistant", "Qthought</think>Qanswer") "}," USER, ""));
    return after(text, "Qanswer") && !after(text, "Qthought") ? THOUGHTS_TAGS : THOUGHTS_NONE;
}

// Llama's templates drop the text. Gemma's put it after the calls' results, and end the turn there.
static Preamble find_preamble(Prober *prober) {
    const char *text = render(prober, PROBE(USER "," CALLING("Qanswer", CALL) "," RESULT, TOOLS));
    if (!after(text, "Qanswer")) {
        return PREAMBLE_APART;
    }
    if (!after(after(text, "Qresult"), "Qanswer")) {
        return PREAMBLE_WITH_CALLS;
    }
    text = render(prober, PROBE(USER "," ANSWER "," CALLING("", CALL) "," RESULT, TOOLS));
    return after(text, "Qanswer<|tool_call>") ? PREAMBLE_APART : PREAMBLE_IN_THOUGHT;
}

// Some drop an image, and some print the list of parts as data.
static bool takes_media_in_results(Prober *prober) {
    const char *without =
        render(prober, PROBE(USER "," CALLING("", CALL) "," RESULT_OF(TEXT_PART), TOOLS));
    const char *with = render(
        prober, PROBE(USER "," CALLING("", CALL) "," RESULT_OF(TEXT_PART "," IMAGE_PART), TOOLS));
    return strlen(with) > strlen(without) && !after(with, "Qunread");
}

static bool takes_effort(Prober *prober, ThinkingEffort effort) {
    const char *probe = arena_printf(&prober->arena, &prober->failure,
                                     PROBE(USER, THINKING("true,\"reasoning_effort\":\"%s\"")),
                                     effort_name(effort));
    return *render(prober, probe) != '\0';
}

bool template_traits_find(const ChatTemplate *template, Budget *budget, TemplateTraits *traits,
                          Error *error) {
    Prober prober = {.template = template, .arena.budget = budget};
    const char *late = render(&prober, PROBE(USER "," ANSWER "," USER "," SYSTEM, ""));
    const char *twice = PROBE(USER "," CALLING("", CALL "," CALL) "," RESULT "," RESULT, TOOLS);
    *traits = (TemplateTraits){
        .calls = find_calls(&prober),
        .thoughts = find_thoughts(&prober),
        .takes_system = after(render(&prober, PROBE(SYSTEM "," USER, "")), "Qsystem") != NULL,
        .takes_later_system = after(after(late, "Qanswer"), "Qsystem") != NULL,
        .takes_parallel_calls = after(after(render(&prober, twice), "Qvalue"), "Qvalue") != NULL,
        .takes_media_in_results = takes_media_in_results(&prober),
        .needs_user = *render(&prober, PROBE(SYSTEM, "")) == '\0',
        .needs_user_for_tools = *render(&prober, PROBE(SYSTEM, TOOLS)) == '\0',
    };
    traits->preamble =
        traits->calls == CALLS_GENERIC ? PREAMBLE_WITH_CALLS : find_preamble(&prober);
    for (ThinkingEffort effort = EFFORT_NONE; effort < EFFORT_COUNT; effort++) {
        traits->takes_effort[effort] = takes_effort(&prober, effort);
    }
    arena_free(&prober.arena);
    *error = prober.failure;
    return prober.failure.code == ERROR_NONE;
}
