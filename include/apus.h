// Apus as a library: open a model, then chat with it or have it continue a text.
//
// Threads may share a model, and their requests then share its steps. A request belongs to one
// thread at a time. All text is UTF-8. The library never prints, exits or aborts.
#ifndef APUS_H
#define APUS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// For example "0.1.0".
const char *apus_version(void);

// Later versions may add values to this and every other enumeration.
typedef enum {
    APUS_OK = 0,
    APUS_ERROR_INVALID = 1,      // A wrong argument, or a damaged file.
    APUS_ERROR_UNSUPPORTED = 2,  // Apus does not implement what the model needs.
    APUS_ERROR_NOT_FOUND = 3,    // No such file or model.
    APUS_ERROR_CONTEXT_FULL = 4, // The prompt does not fit the context.
    APUS_ERROR_MEMORY = 5,       // The memory limit is reached.
    APUS_ERROR_IO = 6,           // The disk, the network or the operating system failed.
    APUS_ERROR_CANCELLED = 7,    // The work was interrupted.
    APUS_ERROR_CAPACITY = 8,     // The caller's array is too small.
    APUS_ERROR_DEVICE = 9,       // The GPU is missing or has failed. A model on it runs no more.
    APUS_ERROR_QUEUE_FULL = 10,  // Too many requests are waiting. Try again later.
} ApusStatus;

// One line on the latest call that failed in this thread. The next failure overwrites it.
const char *apus_last_error(void);

// Models

typedef struct ApusModel ApusModel;

typedef enum {
    APUS_LOG_INFO = 0,
    APUS_LOG_WARNING = 1,
    APUS_LOG_PROGRESS = 2, // Replaces the previous progress line.
} ApusLogLevel;

// May be called from any thread, until the model is closed.
typedef void (*ApusLogCallback)(void *context, ApusLogLevel level, const char *line);

// Zero it and set `size`. A zeroed field asks for the default.
typedef struct {
    size_t size;                    // sizeof(ApusModelOptions), so that fields can be added.
    size_t memory_limit;            // In bytes. What is free, less a reserve.
    size_t context_length;          // The trained one, or as much of it as suits the memory.
    size_t threads;                 // One a physical core.
    size_t prefill_size;            // The most tokens in one step: what suits the device.
    size_t kv_bits;                 // 16; or 32, or compressed to 8 or 4.
    const char *isa;                // The best instruction set that the processor has.
    const char *chat_template_file; // The checkpoint's own template.
    ApusLogCallback log;            // Nothing is logged.
    void *log_context;
    size_t stream_experts;      // 1 reads experts from disk even if they would fit.
    const char *device;         // "auto", which prefers a GPU; or "cpu", "cuda" or "cuda:N".
    size_t gpu_layers;          // As many as fit. Otherwise the last so many run on the GPU.
    size_t gpu_memory_limit;    // In bytes. What is free on the card, less a reserve.
    size_t gpu_general_kernels; // 1 uses only what every supported card has.
    size_t cache_memory;        // Bytes for cached prompts: what the limit leaves. 1 caches none.
    const char *cache_dir;      // A folder that also keeps them on disk: none.
    uint64_t cache_size;        // The most bytes there: 16 GiB.
    size_t turbo_kv;            // 1 compresses keys to 8 bits and values to 4.
} ApusModelOptions;

// `name` is a folder, or a Hugging Face id, which is downloaded unless it is cached.
// `options` may be NULL.
ApusStatus apus_model_open(const char *name, const ApusModelOptions *options, ApusModel **model);
// Its requests must be freed first. NULL is accepted.
void apus_model_close(ApusModel *model);

// The most tokens that a prompt and its reply may have together.
size_t apus_model_context_length(const ApusModel *model);
size_t apus_model_vocabulary_size(const ApusModel *model);

// The next two always report the size of the whole result, also with APUS_ERROR_CAPACITY, so a
// call with a capacity of 0 measures it.

// The text may spell control tokens. `add_special` lets the tokenizer add its own, such as a BOS.
ApusStatus apus_tokenize(ApusModel *model, const char *text, size_t length, bool add_special,
                         int32_t *tokens, size_t capacity, size_t *count);
// Writes a NUL after the text, so `capacity` must be above `*length`.
ApusStatus apus_detokenize(ApusModel *model, const int32_t *tokens, size_t count, char *text,
                           size_t capacity, size_t *length);

// Requests

// Settings and a conversation. It copies what it is given, and can be run any number of times.
typedef struct ApusRequest ApusRequest;

ApusStatus apus_request_create(ApusModel *model, ApusRequest **request);
// NULL is accepted.
void apus_request_free(ApusRequest *request);

// `name` is "temperature", "top_k", "top_p", "min_p", "repetition_penalty", "presence_penalty",
// "frequency_penalty" or "max_tokens". What is not set comes from the checkpoint.
ApusStatus apus_request_set(ApusRequest *request, const char *name, double value);
// Without a seed, each run draws its own.
ApusStatus apus_request_set_seed(ApusRequest *request, uint64_t seed);
// 8 or 4 compresses this request's keys and values to so many bits. 0 is the model's own format.
ApusStatus apus_request_set_kv_bits(ApusRequest *request, size_t bits);
// Text that ends the reply and is left out of it.
ApusStatus apus_request_add_stop(ApusRequest *request, const char *text);
// -INFINITY rules the token out.
ApusStatus apus_request_add_logit_bias(ApusRequest *request, int32_t token, float bias);

// `role` is "system", "user" or "assistant". A message can never spell a control token.
ApusStatus apus_request_add_message(ApusRequest *request, const char *role, const char *content);
// A JSON object for the chat template, such as {"enable_thinking": false}.
ApusStatus apus_request_set_template_variables(ApusRequest *request, const char *json);

// Generating

// Gets each new piece of the reply, which is whole characters with no NUL after them, on the thread
// that runs the request. While there is none it is called ten times a second with a length of 0.
// Returning false stops the reply.
typedef bool (*ApusTextCallback)(void *context, const char *text, size_t length);

typedef enum {
    APUS_FINISH_STOP_TOKEN = 0,  // The model ended its turn.
    APUS_FINISH_STOP_STRING = 1, // One of the request's stop strings came up.
    APUS_FINISH_LENGTH = 2,      // "max_tokens", or the end of the context.
    APUS_FINISH_CALLBACK = 3,    // The callback returned false.
} ApusFinishReason;

// Set `size` before the call.
typedef struct {
    size_t size;      // sizeof(ApusResult), so that fields can be added.
    const char *text; // The whole reply and a NUL. It lives until the request's next run.
    size_t text_length;
    size_t prompt_tokens;
    size_t completion_tokens;
    double prompt_seconds;     // Until the first token.
    double completion_seconds; // From the first token to the last.
    ApusFinishReason finish_reason;
    size_t cached_tokens; // Of the prompt's, those that the prompt cache held.
} ApusResult;

// These return when the reply is over. `callback` and `result` may each be NULL.

// Answers the request's messages. The reply is not added to them.
ApusStatus apus_chat(ApusRequest *request, ApusTextCallback callback, void *context,
                     ApusResult *result);
// Continues raw text, with no chat template and without the request's messages.
ApusStatus apus_complete(ApusRequest *request, const char *prompt, ApusTextCallback callback,
                         void *context, ApusResult *result);
// The same from tokens, to which nothing is added.
ApusStatus apus_complete_tokens(ApusRequest *request, const int32_t *prompt, size_t count,
                                ApusTextCallback callback, void *context, ApusResult *result);

#ifdef __cplusplus
}
#endif

#endif
