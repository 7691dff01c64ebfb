// The public request: its settings and messages, checked as they are given.
#include "api/handles.h"
#include "base/utf8.h"
#include "chat/reply.h"

ApusStatus apus_request_create(ApusModel *model, ApusRequest **request) {
    if (request) {
        *request = NULL;
    }
    if (!model || !request) {
        return STATUS_NULL("model and request");
    }
    Error error;
    Budget *budget = assistant_budget(model->assistant);
    *request = budget_alloc(budget, sizeof **request, &error);
    if (!*request) {
        return status_of_error(&error);
    }
    Buffer empty = {.budget = budget};
    **request = (ApusRequest){.assistant = model->assistant,
                              .arena = {.budget = budget},
                              .stops = empty,
                              .biases = empty,
                              .messages = empty,
                              .text = empty};
    return APUS_OK;
}

void apus_request_free(ApusRequest *request) {
    if (request) {
        arena_free(&request->arena);
        buffer_free(&request->stops);
        buffer_free(&request->biases);
        buffer_free(&request->messages);
        buffer_free(&request->text);
        budget_free(request);
    }
}

ApusStatus apus_request_set(ApusRequest *request, const char *name, double value) {
    if (!request || !name) {
        return STATUS_NULL("request and name");
    }
    Error error;
    for (Setting setting = 0; setting < SETTING_COUNT; setting++) {
        if (strcmp(name, setting_name(setting)) == 0) {
            return status_of(settings_set(&request->settings, setting, value, &error), &error);
        }
    }
    return status_of(error_set(&error, ERROR_INVALID, "no setting is named %s", name), &error);
}

ApusStatus apus_request_set_seed(ApusRequest *request, uint64_t seed) {
    if (!request) {
        return STATUS_NULL("request");
    }
    request->settings.has_seed = true;
    request->settings.seed = seed;
    return APUS_OK;
}

ApusStatus apus_request_set_kv_bits(ApusRequest *request, size_t bits) {
    if (!request) {
        return STATUS_NULL("request");
    }
    if (bits != 0 && bits != 4 && bits != 8) {
        return status_printf(APUS_ERROR_INVALID, "kv_bits must be 4, 8 or 0, not %zu", bits);
    }
    request->kv_bits = bits;
    return APUS_OK;
}

// A refused record leaves the list as it was, so the caller can try again.
static bool add_record(Buffer *list, const void *record, size_t size, Error *error) {
    buffer_append(list, record, size);
    bool ok = buffer_check(list, error);
    list->failed = false;
    return ok;
}

static bool copy_text(ApusRequest *request, const char *name, const char *text, Slice *copy,
                      Error *error) {
    Slice given = slice_of(text);
    size_t valid = utf8_valid_length(given);
    if (valid < given.length) {
        return error_set(error, ERROR_INVALID, "%s is not UTF-8 at byte %zu", name, valid);
    }
    *copy = (Slice){arena_copy(&request->arena, text, given.length, error), given.length};
    return copy->bytes != NULL;
}

ApusStatus apus_request_add_stop(ApusRequest *request, const char *text) {
    if (!request || !text) {
        return STATUS_NULL("request and text");
    }
    if (request->stops.length == REPLY_MAX_STOPS * sizeof(Slice)) {
        return status_printf(APUS_ERROR_INVALID, "a request may have at most %d stop strings",
                             REPLY_MAX_STOPS);
    }
    Error error;
    Slice stop;
    bool ok = copy_text(request, "the stop string", text, &stop, &error) &&
              add_record(&request->stops, &stop, sizeof stop, &error);
    return status_of(ok, &error);
}

ApusStatus apus_request_add_logit_bias(ApusRequest *request, int32_t token, float bias) {
    if (!request) {
        return STATUS_NULL("request");
    }
    Error error;
    LogitBias record = {token, bias};
    bool ok = engine_check_bias(assistant_model_info(request->assistant), record, &error) &&
              add_record(&request->biases, &record, sizeof record, &error);
    return status_of(ok, &error);
}

ApusStatus apus_request_add_message(ApusRequest *request, const char *role, const char *content) {
    if (!request || !role || !content) {
        return STATUS_NULL("request, role and content");
    }
    Error error;
    JsonMember *members = arena_alloc(&request->arena, 2 * sizeof *members, &error);
    if (!members) {
        return status_of_error(&error);
    }
    members[0] = (JsonMember){slice_of("role"), {.type = JSON_STRING}};
    members[1] = (JsonMember){slice_of("content"), {.type = JSON_STRING}};
    Json message = {.type = JSON_OBJECT, .count = 2, .members = members};
    bool ok = copy_text(request, "role", role, &members[0].value.text, &error) &&
              copy_text(request, "content", content, &members[1].value.text, &error) &&
              add_record(&request->messages, &message, sizeof message, &error);
    return status_of(ok, &error);
}

ApusStatus apus_request_set_template_variables(ApusRequest *request, const char *json) {
    if (!request || !json) {
        return STATUS_NULL("request and json");
    }
    Error error;
    const Json *variables = json_parse(&request->arena, slice_of(json), (JsonOptions){0}, &error);
    if (!variables) {
        return status_of(error_prefix(&error, "the template variables"), &error);
    }
    if (variables->type != JSON_OBJECT) {
        return status_printf(APUS_ERROR_INVALID, "the template variables must be an object, not %s",
                             json_describe(variables));
    }
    request->variables = variables;
    return APUS_OK;
}
