#include "cli/harness/configuration.h"

#include "base/checked.h"
#include "base/process.h"
#include "cli/assistant_flags.h"
#include "cli/flag_table.h"
#include "cli/model_flags.h"
#include "convert/synth.h"

#define BLANKS " \t\n"

static bool add_word(Configuration *configuration, const char *word, Error *error) {
    if (!word) {
        return false;
    }
    if (configuration->word_count == CONFIGURATION_MOST_WORDS) {
        return error_set(error, ERROR_INVALID, "it has more than %d words",
                         CONFIGURATION_MOST_WORDS);
    }
    configuration->words[configuration->word_count++] = (char *)word;
    return true;
}

// No prompt comes twice, so a cache would only swell the peak.
static bool add_defaults(Configuration *configuration, Arena *arena, size_t room, Error *error) {
    size_t limit = size_min(room, assistant_default_memory_limit()) / MIB;
    return add_word(configuration, "serve", error) && add_word(configuration, "--port=0", error) &&
           add_word(configuration, "--cache-ram=0", error) &&
           (limit == 0 ||
            add_word(configuration, arena_printf(arena, error, "--mem-limit=%zu", limit), error));
}

static bool add_common(Configuration *configuration, Arena *arena, const Flags *common,
                       Error *error) {
    for (FlagId id = 0; id < FLAG_COUNT; id++) {
        const FlagSpec *spec = &flag_table[id];
        if (!flag_given(common, id) || !(spec->commands & COMMAND_SERVE) || id == FLAG_JSON) {
            continue;
        }
        const char *word =
            spec->type == VALUE_NONE
                ? spec->name
                : arena_printf(arena, error, "%s=%s", spec->name, flag_text(common, id));
        if (!add_word(configuration, word, error)) {
            return false;
        }
    }
    return true;
}

// Splits `text` in place at blanks, except within single or double quotes.
static bool add_own(Configuration *configuration, char *text, Error *error) {
    while (*(text += strspn(text, BLANKS))) {
        char *word = text;
        char *end = text;
        char quote = '\0';
        for (; *text && (quote || !strchr(BLANKS, *text)); text++) {
            if (*text == quote) {
                quote = '\0';
            } else if (!quote && strchr("'\"", *text)) {
                quote = *text;
            } else {
                *end++ = *text;
            }
        }
        text += *text != '\0';
        *end = '\0';
        if (quote) {
            return error_set(error, ERROR_INVALID, "a quote is not closed");
        }
        if (!add_word(configuration, word, error)) {
            return false;
        }
    }
    return true;
}

static bool parse_words(Configuration *configuration, Error *error) {
    static const FlagId refused[] = {FLAG_HOST, FLAG_INFO, FLAG_JSON, FLAG_HELP};
    Flags *flags = &configuration->flags;
    if (!flags_parse(COMMAND_SERVE, configuration->words + 1, configuration->word_count - 1, flags,
                     error)) {
        return false;
    }
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        if (flag_given(flags, refused[i])) {
            return error_set(error, ERROR_INVALID, "%s has no place here",
                             flag_table[refused[i]].name);
        }
    }
    if (flags->argument) {
        return error_set(error, ERROR_INVALID, "unexpected argument '%s'", flags->argument);
    }
    return flag_given(flags, FLAG_MODEL) ||
           error_set(error, ERROR_INVALID, "it needs a --model, its own or one for all");
}

Configuration *configuration_parse(Arena *arena, const Flags *common, const char *text, size_t room,
                                   Error *error) {
    Configuration *configuration = arena_alloc(arena, sizeof *configuration, error);
    char *name = configuration ? arena_copy(arena, text, strlen(text), error) : NULL;
    if (!name) {
        return NULL;
    }
    char *own = name + strcspn(name, ":");
    if (*own) {
        *own++ = '\0';
    }
    configuration->name = name;
    bool is_named = *name && *name != '-' && !strstr(name, " --");
    if ((is_named || error_set(error, ERROR_INVALID, "write it as NAME or 'NAME: FLAGS'")) &&
        add_defaults(configuration, arena, room, error) &&
        add_common(configuration, arena, common, error) && add_own(configuration, own, error) &&
        parse_words(configuration, error)) {
        return configuration;
    }
    error_format_prefix(error, "--config '%.200s'", text);
    return NULL;
}

typedef struct {
    const Flags *flags;
    Log log;
    Survey survey;
} Surveying;

static bool survey_here(void *state, Error *error) {
    Surveying *surveying = state;
    Survey *survey = &surveying->survey;
    Budget budget;
    Invocation invocation = {surveying->flags, &budget, surveying->log};
    model_flags_budget(invocation.flags, &invocation.log, &budget);
    Path folder;
    if (!model_flags_resolve_to_run(&invocation, flag_text(invocation.flags, FLAG_MODEL), &folder,
                                    error)) {
        return false;
    }
    survey->has_random_weights = synth_wrote(&budget, folder.text);
    AssistantOptions options = assistant_flags_options(&invocation);
    options.name = folder.text;
    options.model.only_plans = true;
    return assistant_sketch_ceilings(&options, survey->ceilings, survey->count, error);
}

// Apart, or this process would keep a context on the GPU that the server is to have to itself.
bool configuration_survey(const Configuration *configuration, const Log *log, Survey *survey,
                          Error *error) {
    Surveying surveying = {&configuration->flags, *log, *survey};
    bool ok = process_run_apart(survey_here, &surveying, sizeof surveying, error);
    *survey = surveying.survey;
    return ok;
}
