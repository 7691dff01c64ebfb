// /v1/models.
#include "server/openai.h"

static void write_model(JsonWriter *json, const Service *service) {
    int64_t context = (int64_t)assistant_model_info(service->assistant)->context;
    json_begin_object(json, NULL);
    json_write_text(json, "id", service->model_name);
    json_write_text(json, "object", "model");
    json_write_int(json, "created", service->started);
    json_write_text(json, "owned_by", "apus");
    // OpenAI has no name for it. Clients look for OpenRouter's or for vLLM's.
    json_write_int(json, "context_length", context);
    json_write_int(json, "max_model_len", context);
    json_end_object(json);
}

bool openai_list_models(Call *call) {
    json_begin_object(&call->json, NULL);
    json_write_text(&call->json, "object", "list");
    json_begin_array(&call->json, "data");
    write_model(&call->json, call->service);
    json_end_array(&call->json);
    json_end_object(&call->json);
    return true;
}

bool openai_get_model(Call *call) {
    if (!*call->path_rest) {
        return openai_list_models(call);
    }
    if (strcmp(call->path_rest, call->service->model_name) != 0) {
        Field model = field_get(&call->body, "model");
        field_format(&model, ERROR_NOT_FOUND, "'%.200s' is not served here", call->path_rest);
        return false;
    }
    write_model(&call->json, call->service);
    return true;
}
