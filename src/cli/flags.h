// The one table of flags, and the reading of a command line against it.
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "base/error.h"

#define FLAG_MAX_REPEATS 1024

typedef enum {
    COMMAND_SERVE = 1 << 0,
    COMMAND_RUN = 1 << 1,
    COMMAND_SCORE = 1 << 2,
    COMMAND_BENCH = 1 << 3,
    COMMAND_QUANTIZE = 1 << 4,
    COMMAND_SYNTH = 1 << 5,
    COMMAND_HELP = 1 << 6,
    COMMAND_PLAN = 1 << 7,
    COMMAND_VERIFY = 1 << 8,
    COMMAND_PULL = 1 << 9,
    COMMAND_LIST = 1 << 10,
    COMMAND_RM = 1 << 11,
    COMMAND_COMPLETIONS = 1 << 12,
    COMMAND_MANUAL = 1 << 13,
} CommandId;

// In the order of the help. A name that means two things to two commands has two ids.
typedef enum {
    FLAG_MODEL,
    FLAG_HOST,
    FLAG_PORT,
    FLAG_API_KEY,
    FLAG_API_KEY_FILE,
    FLAG_CORS,
    FLAG_ALLOW_HOST,
    FLAG_HTTP_TIMEOUT,
    FLAG_DRAIN,
    FLAG_EXIT_ON_FAILURE,
    FLAG_MEDIA_HOST,
    FLAG_MEDIA_TIMEOUT,
    FLAG_IDLE_UNLOAD,
    FLAG_MAX_PROMPT_TOKENS,
    FLAG_THINKING,
    FLAG_THINKING_BUDGET,
    FLAG_LOG_PROMPTS,
    FLAG_PARALLEL,
    FLAG_QUEUE_SIZE,
    FLAG_INFO,
    FLAG_URL,
    FLAG_URL_API_KEY,
    FLAG_NO_HISTORY,
    FLAG_SYSTEM,
    FLAG_IMAGE,
    FLAG_AUDIO,
    FLAG_RAW,
    FLAG_STOP,
    FLAG_FILE,
    FLAG_SCORE_MAX_TOKENS,
    FLAG_SAVE,
    FLAG_AGAINST,
    FLAG_VERIFY_FILE,
    FLAG_VERIFY_PROMPT_TOKENS,
    FLAG_VERIFY_MAX_TOKENS,
    FLAG_VERIFY_TEMP,
    FLAG_VERIFY_SEED,
    FLAG_VERIFY_AGAINST,
    FLAG_MAX_KL,
    FLAG_PROMPT_TOKENS,
    FLAG_DECODE_TOKENS,
    FLAG_DEPTH,
    FLAG_STREAMS,
    FLAG_PROFILE,
    FLAG_REPEAT,
    FLAG_CONFIG, // From here to FLAG_TIMEOUT, only for bench's harness.
    FLAG_LENGTHS,
    FLAG_RESULTS,
    FLAG_RANDOM_WEIGHTS,
    FLAG_MIN_FREE,
    FLAG_MAX_SWAP_GROWTH,
    FLAG_TIMEOUT,
    FLAG_PLAN_BITS,
    FLAG_NAMES,
    FLAG_JSON,
    FLAG_OUT,
    FLAG_BITS,
    FLAG_SYNTH_BITS,
    FLAG_GROUP_SIZE,
    FLAG_MODE,
    FLAG_WRITE_MTP,
    FLAG_LAYERS,
    FLAG_SYNTH_SEED,
    FLAG_TOWERS,
    FLAG_CHAT_TEMPLATE_FILE,
    FLAG_MAX_TOKENS,
    FLAG_TEMP,
    FLAG_TOP_P,
    FLAG_TOP_K,
    FLAG_MIN_P,
    FLAG_REPEAT_PENALTY,
    FLAG_PRESENCE_PENALTY,
    FLAG_FREQUENCY_PENALTY,
    FLAG_SEED,
    FLAG_CACHE_RAM,
    FLAG_CACHE_DIR,
    FLAG_CACHE_SIZE,
    FLAG_MTP,
    FLAG_MTP_MODEL,
    FLAG_MTP_BITS,
    FLAG_NUM_MTP_TOKENS,
    FLAG_NGRAM,
    FLAG_DRAFT_MODEL,
    FLAG_DRAFT_CTX_SIZE,
    FLAG_NUM_DRAFT_TOKENS,
    FLAG_ALWAYS_DRAFT,
    FLAG_CTX_SIZE,
    FLAG_MEM_LIMIT,
    FLAG_PREFILL_SIZE,
    FLAG_STREAM_EXPERTS,
    FLAG_NO_VISION,
    FLAG_REQUIRE_VISION,
    FLAG_REQUIRE_AUDIO,
    FLAG_IMAGE_TOKENS,
    FLAG_DEVICE,
    FLAG_GPU_LAYERS,
    FLAG_GPU_SPILL,
    FLAG_GPU_MEM_LIMIT,
    FLAG_GPU_KERNELS,
    FLAG_KV_BITS,
    FLAG_TURBO_KV,
    FLAG_THREADS,
    FLAG_ISA,
    FLAG_UPDATE,
    FLAG_NO_TOKEN_ECHO,
    FLAG_CALIBRATE,
    FLAG_SSD_PREFETCH,
    FLAG_PROMPT_CACHE_ENTRIES,
    FLAG_DFLASH,
    FLAG_DFLASH_BLOCK_SIZE,
    FLAG_HELP,
    FLAG_COUNT,
} FlagId;

// A flag that was not given holds the table's default, or else zeros.
typedef struct {
    bool given;
    const char *text; // As typed, for every flag that takes a value.
    size_t integer;
    double real;
} FlagValue;

// The texts point into the command line.
typedef struct {
    FlagValue values[FLAG_COUNT];
    const char *argument; // The one word that is no flag, or NULL.
    // Every value of the flags that may be repeated, in order.
    struct {
        FlagId id;
        const char *text;
    } repeats[FLAG_MAX_REPEATS];
    size_t repeat_count;
} Flags;

// Reads the words after the command's name. Required flags may be missing beside --help.
bool flags_parse(CommandId command, char **words, size_t count, Flags *flags, Error *error);
void flags_print_help(CommandId command, FILE *out);

static inline bool flag_given(const Flags *flags, FlagId id) {
    return flags->values[id].given;
}

static inline const char *flag_text(const Flags *flags, FlagId id) {
    return flags->values[id].text;
}

static inline size_t flag_integer(const Flags *flags, FlagId id) {
    return flags->values[id].integer;
}

static inline double flag_real(const Flags *flags, FlagId id) {
    return flags->values[id].real;
}
