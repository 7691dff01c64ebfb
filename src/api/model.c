// The public model: opening it, and its tokenizer.
#include <stdlib.h>

#include "api/handles.h"
#include "base/checked.h"

// The size of the options in the first release, which every later one still accepts.
#define FIRST_OPTIONS_SIZE (offsetof(ApusModelOptions, log_context) + sizeof(void *))

// A program built with a newer header may run here as long as it leaves the newer fields zero.
static bool read_options(const ApusModelOptions *given, ApusModelOptions *options, Error *error) {
    *options = (ApusModelOptions){0};
    if (!given) {
        return true;
    }
    if (given->size < FIRST_OPTIONS_SIZE) {
        return error_set(error, ERROR_INVALID, "options.size must be sizeof(ApusModelOptions)");
    }
    for (size_t i = sizeof *options; i < given->size; i++) {
        if (((const char *)given)[i] != 0) {
            return error_set(error, ERROR_UNSUPPORTED, "options has a field that Apus %s lacks",
                             apus_version());
        }
    }
    memcpy(options, given, size_min(given->size, sizeof *options));
    return true;
}

static void forward_log(void *context, LogLevel level, const char *line) {
    static const ApusLogLevel levels[] = {[LOG_INFO] = APUS_LOG_INFO,
                                          [LOG_WARNING] = APUS_LOG_WARNING,
                                          [LOG_PROGRESS] = APUS_LOG_PROGRESS};
    const ApusModel *model = context;
    model->log(model->log_context, levels[level], line);
}

static bool open_assistant(ApusModel *model, const char *name, const ApusModelOptions *given,
                           Error *error) {
    ApusModelOptions options;
    if (!read_options(given, &options, error)) {
        return false;
    }
    model->log = options.log;
    model->log_context = options.log_context;
    AssistantOptions assistant = {
        .name = name,
        .chat_template_file = options.chat_template_file,
        .memory_limit = options.memory_limit,
        .model = {.isa = options.isa,
                  .threads = options.threads,
                  .kv_bits = options.kv_bits,
                  .turbo_kv = options.turbo_kv != 0,
                  .prefill_size = options.prefill_size,
                  .context = options.context_length,
                  .stream_experts = options.stream_experts != 0,
                  .device = options.device,
                  .gpu_layers = options.gpu_layers,
                  .gpu_memory_limit = options.gpu_memory_limit,
                  .general_kernels = options.gpu_general_kernels != 0},
        .engine = {.cache_memory = options.cache_memory,
                   .no_memory_cache = options.cache_memory == 1,
                   .cache_folder = options.cache_dir,
                   .cache_size = options.cache_size},
        .log = {options.log ? forward_log : NULL, model},
    };
    model->assistant = assistant_open(&assistant, error);
    return model->assistant != NULL;
}

ApusStatus apus_model_open(const char *name, const ApusModelOptions *options, ApusModel **model) {
    if (model) {
        *model = NULL;
    }
    if (!name || !model) {
        return STATUS_NULL("name and model");
    }
    ApusModel *opened = calloc(1, sizeof *opened); // There is no budget before the assistant's.
    if (!opened) {
        return status_printf(APUS_ERROR_MEMORY, "out of memory");
    }
    Error error;
    if (!open_assistant(opened, name, options, &error)) {
        free(opened);
        return status_of_error(&error);
    }
    *model = opened;
    return APUS_OK;
}

void apus_model_close(ApusModel *model) {
    if (model) {
        assistant_close(model->assistant);
        free(model);
    }
}

size_t apus_model_context_length(const ApusModel *model) {
    return model ? assistant_model_info(model->assistant)->context : 0;
}

size_t apus_model_vocabulary_size(const ApusModel *model) {
    return model ? assistant_model_info(model->assistant)->vocabulary : 0;
}

static ApusStatus copy_out(void *out, size_t capacity, const void *items, size_t count,
                           size_t item_size) {
    if (count > capacity) {
        return status_printf(APUS_ERROR_CAPACITY, "the capacity is %zu, and the result needs %zu",
                             capacity, count);
    }
    if (count > 0) {
        memcpy(out, items, count * item_size);
    }
    return APUS_OK;
}

ApusStatus apus_tokenize(ApusModel *model, const char *text, size_t length, bool add_special,
                         int32_t *tokens, size_t capacity, size_t *count) {
    if (!model || !text || (!tokens && capacity > 0) || !count) {
        return STATUS_NULL("model, text, tokens and count");
    }
    Error error;
    TokenList list = {.budget = assistant_budget(model->assistant)};
    bool ok =
        assistant_encode_text(model->assistant, (Slice){text, length}, add_special, &list, &error);
    *count = ok ? list.count : 0;
    ApusStatus status = ok ? copy_out(tokens, capacity, list.ids, list.count, sizeof *tokens)
                           : status_of_error(&error);
    token_list_free(&list);
    return status;
}

ApusStatus apus_detokenize(ApusModel *model, const int32_t *tokens, size_t count, char *text,
                           size_t capacity, size_t *length) {
    if (!model || (!tokens && count > 0) || (!text && capacity > 0) || !length) {
        return STATUS_NULL("model, tokens, text and length");
    }
    Error error;
    Buffer buffer = {.budget = assistant_budget(model->assistant)};
    bool ok = assistant_decode(model->assistant, tokens, count, &buffer, &error);
    *length = ok ? buffer.length : 0;
    ApusStatus status = ok ? copy_out(text, capacity, buffer_slice(&buffer).bytes, *length + 1, 1)
                           : status_of_error(&error);
    buffer_free(&buffer);
    return status;
}
