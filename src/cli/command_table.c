#include "cli/command_table.h"

#include "base/checked.h"
#include "cli/spelling.h"

const Command command_table[] = {
    {"serve", COMMAND_SERVE, command_serve, NULL,
     "Serve a model, or all that are cached, with OpenAI's and Anthropic's APIs",
     "--model " EXAMPLE_MODEL " --port 8080"},
    {"run", COMMAND_RUN, command_run, "[PROMPT]",
     "Chat in the terminal, or reply to one prompt, which may be piped in",
     "--model " EXAMPLE_MODEL " \"Why is the sky blue?\""},
    {"plan", COMMAND_PLAN, command_plan, NULL,
     "Show the memory that a model or a config.json needs, without loading it",
     "--model " EXAMPLE_MODEL " --ctx-size 4096"},
    {"pull", COMMAND_PULL, command_pull, "MODEL",
     "Download a model from Hugging Face, or bring it up to date", EXAMPLE_MODEL},
    {"list", COMMAND_LIST, command_list, NULL,
     "Show the downloaded models, and whether they fit this machine", "--ctx-size 32768"},
    {"rm", COMMAND_RM, command_rm, "MODEL", "Delete a downloaded model", EXAMPLE_MODEL},
    {"quantize", COMMAND_QUANTIZE, command_quantize, NULL,
     "Write a float checkpoint again in one of MLX's quantized formats",
     "--model " EXAMPLE_MODEL " --bits 4 --out smollm2-4bit"},
    {"synth", COMMAND_SYNTH, command_synth, "CONFIG",
     "Write a checkpoint of random weights from a config.json",
     "config.json --bits 4 --layers 8 --out synthetic"},
    {"score", COMMAND_SCORE, command_score, "[FILE]",
     "Measure a text's perplexity, or the divergence between two settings",
     "--model " EXAMPLE_MODEL " --max-tokens 512 book.txt"},
    {"verify", COMMAND_VERIFY, command_verify, NULL,
     "Check that caching, batching, speculation and the like change no logit",
     "--model " EXAMPLE_MODEL " --ngram"},
    {"bench", COMMAND_BENCH, command_bench, NULL,
     "Measure the speed of a model, of several configurations or of any server",
     "--model " EXAMPLE_MODEL " --config plain --config \"turbo: --turbo-kv\""},
    {"completions", COMMAND_COMPLETIONS, command_completions, "SHELL",
     "Print the completions for bash, zsh or fish", "bash"},
    {"manual", COMMAND_MANUAL, command_manual, NULL, "Print the manual page, in roff", ""},
    {"help", COMMAND_HELP, command_help, "[COMMAND]", "Show the commands, or the flags of one",
     "serve"},
};

const size_t command_count = COUNT_OF(command_table);

const Command *command_find(const char *name, Error *error) {
    Spelling spelling = {.typed = slice_of(name)};
    for (size_t i = 0; i < command_count; i++) {
        if (strcmp(command_table[i].name, name) == 0) {
            return &command_table[i];
        }
        spelling_offer(&spelling, command_table[i].name);
    }
    error_format(error, ERROR_INVALID, "unknown command '%s'%s (see 'apus --help')", name,
                 spelling.hint);
    return NULL;
}
