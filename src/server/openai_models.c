// /v1/models.
#include "checkpoint/hub.h"
#include "server/model_choice.h"
#include "server/openai.h"

// Only a plan knows it. 0 for a model that has not been loaded yet.
static size_t usable_context(ModelPool *pool, const char *id) {
    ModelState state;
    for (size_t i = 0; pool_model_state(pool, i, &state); i++) {
        if (strcmp(state.name, id) == 0) {
            return state.context;
        }
    }
    return 0;
}

static void write_model(Call *call, const char *id) {
    JsonWriter *json = &call->json;
    int64_t context = (int64_t)usable_context(call->service->options.pool, id);
    json_begin_object(json, NULL);
    json_write_text(json, "id", id);
    json_write_text(json, "object", "model");
    json_write_int(json, "created", call->service->started);
    json_write_text(json, "owned_by", "apus");
    // OpenAI has no name for it. Clients look for OpenRouter's or for vLLM's.
    if (context > 0) {
        json_write_int(json, "context_length", context);
        json_write_int(json, "max_model_len", context);
    }
    json_end_object(json);
}

// The cache also holds other programs' models.
static bool can_run(Budget *budget, const char *folder) {
    Arena arena = {.budget = budget};
    Path path;
    Error ignored;
    const Json *config = path_format(&path, &ignored, "%s/config.json", folder)
                             ? json_read_file(&arena, path.text, &ignored)
                             : NULL;
    bool ok = config && model_check_config(config, budget, &ignored);
    arena_free(&arena);
    return ok;
}

static void write_cached_model(void *context, const char *id, const char *folder) {
    Call *call = context;
    if (can_run(call->arena->budget, folder)) {
        write_model(call, id);
    }
}

bool openai_list_models(Call *call) {
    const char *only = pool_only_model(call->service->options.pool);
    json_begin_object(&call->json, NULL);
    json_write_text(&call->json, "object", "list");
    json_begin_array(&call->json, "data");
    if (only) {
        write_model(call, only);
    } else if (!hub_list_cached(call->arena->budget, write_cached_model, call,
                                &call->failure.error)) {
        return false;
    }
    json_end_array(&call->json);
    json_end_object(&call->json);
    return true;
}

static bool is_served(const Call *call, const char *id) {
    const char *only = pool_only_model(call->service->options.pool);
    if (only) {
        return strcmp(id, only) == 0;
    }
    Budget *budget = call->arena->budget;
    Path folder;
    Error ignored;
    return hub_find_cached(id, budget, &folder, &ignored) && can_run(budget, folder.text);
}

bool openai_get_model(Call *call) {
    if (!*call->path_rest) {
        return openai_list_models(call);
    }
    if (!is_served(call, call->path_rest)) {
        return model_choice_refuse(call, call->path_rest);
    }
    write_model(call, call->path_rest);
    return true;
}
