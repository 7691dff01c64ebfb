// Every flag of every command. Parsing, range checks and the help are all made from these rows.
#include "cli/flag_table.h"

#define GENERATORS (COMMAND_SERVE | COMMAND_RUN)
#define RUNNERS (GENERATORS | COMMAND_PLAN | COMMAND_SCORE | COMMAND_BENCH)
#define READERS (RUNNERS | COMMAND_QUANTIZE)
#define WRITERS (COMMAND_QUANTIZE | COMMAND_SYNTH)

#define MOST INT32_MAX
#define LARGEST_SEED 0x1p64

const FlagSpec flag_table[FLAG_COUNT] = {
    [FLAG_MODEL] = {"--model", "MODEL", READERS, VALUE_TEXT, .required = true,
                    .help = "A checkpoint's folder, or a Hugging Face id as ORG/NAME[@REVISION]"},

    [FLAG_HOST] = {"--host", "ADDRESS", COMMAND_SERVE, VALUE_TEXT, .fallback = "127.0.0.1",
                   .help = "The address to listen on"},
    [FLAG_PORT] = {"--port", "N", COMMAND_SERVE, VALUE_INTEGER, 0, 65535, .fallback = "5413",
                   .help = "The port to listen on; 0 picks a free one"},
    [FLAG_HTTP_TIMEOUT] = {"--http-timeout", "SECONDS", COMMAND_SERVE, VALUE_INTEGER, 1, 86400,
                           .fallback = "120",
                           .help = "Close a connection whose client is silent for this long"},
    [FLAG_PARALLEL] = {"--parallel", "N", COMMAND_SERVE, VALUE_INTEGER, 1, 4096,
                       .help = "Requests that run at once (default: what memory allows)"},
    [FLAG_QUEUE_SIZE] = {"--queue-size", "N", COMMAND_SERVE, VALUE_INTEGER, 1, MOST,
                         .fallback = "4096", .help = "Requests that may wait; more are refused"},
    [FLAG_INFO] = {"--info", "", COMMAND_SERVE, VALUE_NONE,
                   .help = "Print the plan, as 'apus plan' does, and exit"},

    [FLAG_SYSTEM] = {"--system", "TEXT", COMMAND_RUN, VALUE_TEXT, .help = "A system message"},
    [FLAG_RAW] = {"--raw", "", COMMAND_RUN, VALUE_NONE,
                  .help = "Continue the prompt as it is, with no chat template"},
    [FLAG_STOP] = {"--stop", "TEXT", COMMAND_RUN, VALUE_TEXTS,
                   .help = "End the reply before this text; may be repeated"},

    [FLAG_FILE] = {"--file", "FILE", COMMAND_SCORE, VALUE_TEXT,
                   .help = "The text to score, if it is not the argument"},
    [FLAG_SCORE_MAX_TOKENS] = {"--max-tokens", "N", COMMAND_SCORE, VALUE_INTEGER, 2, MOST,
                               .help = "Score only the first N tokens"},
    [FLAG_SAVE] = {"--save", "FILE", COMMAND_SCORE, VALUE_TEXT,
                   .help = "Save the distributions, for a later --against"},
    [FLAG_AGAINST] = {"--against", "FILE_OR_MODEL", COMMAND_SCORE, VALUE_TEXT,
                      .help = "Report the KL divergence from a saved run or another model"},

    [FLAG_PROMPT_TOKENS] = {"--prompt-tokens", "N", COMMAND_BENCH, VALUE_INTEGER, 1, MOST,
                            .fallback = "512", .help = "Tokens to prefill"},
    [FLAG_DECODE_TOKENS] = {"--decode-tokens", "N", COMMAND_BENCH, VALUE_INTEGER, 1, MOST,
                            .fallback = "128", .help = "Tokens to decode"},
    [FLAG_STREAMS] = {"--streams", "N", COMMAND_BENCH, VALUE_INTEGER, 1, 4096, .fallback = "1",
                      .help = "Sequences that decode together; rates are their total"},
    [FLAG_REPEAT] = {"--repeat", "N", COMMAND_BENCH, VALUE_INTEGER, 1, 1000, .fallback = "3",
                     .help = "Runs to time"},
    [FLAG_PLAN_BITS] = {"--bits", "2|3|4|5|6|8", COMMAND_PLAN, VALUE_CHOICE,
                        .help = "Size the weights as if they were quantized to so many bits"},
    [FLAG_JSON] = {"--json", "", COMMAND_SERVE | COMMAND_PLAN | COMMAND_SCORE | COMMAND_BENCH,
                   VALUE_NONE, .help = "Report in JSON"},

    [FLAG_OUT] = {"--out", "FOLDER", WRITERS, VALUE_TEXT, .required = true,
                  .help = "Where to write the checkpoint"},
    [FLAG_BITS] = {"--bits", "2|3|4|5|6|8", COMMAND_QUANTIZE, VALUE_CHOICE, .fallback = "4",
                   .help = "Bits a weight"},
    [FLAG_SYNTH_BITS] = {"--bits", "2|3|4|5|6|8|16|32", COMMAND_SYNTH, VALUE_CHOICE,
                         .fallback = "4", .help = "Bits a weight; 16 and 32 are not quantized"},
    [FLAG_GROUP_SIZE] = {"--group-size", "32|64|128", WRITERS, VALUE_CHOICE, .fallback = "64",
                         .help = "Weights that share a scale and a bias"},
    [FLAG_MODE] = {"--mode", "NAME", WRITERS, VALUE_TEXT, .fallback = "affine",
                   .help = "MLX's format: affine, mxfp4, nvfp4 or mxfp8"},
    [FLAG_LAYERS] = {"--layers", "N", COMMAND_SYNTH, VALUE_INTEGER, 1, MOST,
                     .help = "Write N layers in place of the config's number"},
    [FLAG_SYNTH_SEED] = {"--seed", "N", COMMAND_SYNTH, VALUE_INTEGER, 0, LARGEST_SEED,
                         .fallback = "0", .help = "The seed of the weights"},

    [FLAG_CHAT_TEMPLATE_FILE] = {"--chat-template-file", "FILE", GENERATORS, VALUE_TEXT,
                                 .help = "A Jinja template to use in place of the model's"},
    [FLAG_MAX_TOKENS] = {"--max-tokens", "N", GENERATORS, VALUE_INTEGER, 1, MOST,
                         .help = "The longest reply (default: until the context is full)"},
    [FLAG_TEMP] = {"--temp", "X", GENERATORS, VALUE_REAL, 0, 100,
                   .help = "Temperature; 0 is greedy (default: the model's)"},
    [FLAG_TOP_P] = {"--top-p", "X", GENERATORS, VALUE_REAL, 0, 1,
                    .help = "Keep the likeliest tokens up to this mass (default: the model's)"},
    [FLAG_TOP_K] = {"--top-k", "N", GENERATORS, VALUE_INTEGER, 0, MOST,
                    .help = "Keep the N likeliest tokens; 0 is off (default: the model's)"},
    [FLAG_MIN_P] = {"--min-p", "X", GENERATORS, VALUE_REAL, 0, 1,
                    .help = "Drop tokens below this share of the likeliest (default: the model's)"},
    [FLAG_REPEAT_PENALTY] = {"--repeat-penalty", "X", GENERATORS, VALUE_REAL, 0.01, 100,
                             .help =
                                 "Penalize tokens already seen; 1 is off (default: the model's)"},
    [FLAG_PRESENCE_PENALTY] = {"--presence-penalty", "X", GENERATORS, VALUE_REAL, -2, 2,
                               .help = "Subtract X from the logit of a token that is in the reply"},
    [FLAG_FREQUENCY_PENALTY] = {"--frequency-penalty", "X", GENERATORS, VALUE_REAL, -2, 2,
                                .help = "Subtract X for each time that a token is in the reply"},
    [FLAG_SEED] = {"--seed", "N", GENERATORS, VALUE_INTEGER, 0, LARGEST_SEED,
                   .help = "The seed of sampling (default: a new one for each reply)"},

    [FLAG_CTX_SIZE] = {"--ctx-size", "N", RUNNERS, VALUE_INTEGER, 2, MOST,
                       .help = "Tokens of context (default: the model's, or what suits memory)"},
    [FLAG_MEM_LIMIT] = {"--mem-limit", "MIB", RUNNERS | WRITERS, VALUE_INTEGER, 1, MOST,
                        .help = "The most memory to use (default: what is free, less a reserve)"},
    [FLAG_PREFILL_SIZE] =
        {"--prefill-size", "N", RUNNERS, VALUE_INTEGER, 1, 65536,
         .help = "Prompt tokens read in one step (default: 512, or what suits memory)"},
    [FLAG_STREAM_EXPERTS] = {"--stream-experts", "", RUNNERS, VALUE_NONE,
                             .help = "Read experts from disk as needed, even if they would fit"},
    [FLAG_KV_BITS] = {"--kv-bits", "16|32", RUNNERS, VALUE_CHOICE, .fallback = "16",
                      .help = "Bits of a cached key or value"},
    [FLAG_THREADS] = {"--threads", "N", RUNNERS, VALUE_INTEGER, 1, 1024,
                      .help = "Compute threads (default: one a physical core)"},
    [FLAG_ISA] = {"--isa", "NAME", RUNNERS, VALUE_TEXT,
                  .help = "The kernels' instruction set (default: the best that the CPU has)"},
    [FLAG_UPDATE] = {"--update", "", READERS, VALUE_NONE,
                     .help = "Ask the hub for a newer revision of a cached model"},
    [FLAG_HELP] = {"--help", "", ~0U, VALUE_NONE, .help = "Show this help"},
};
