#include "server/common_fields.h"

// The settings' messages begin with the name of the one at fault.
bool common_read_settings(const Field *body, const char *limit_key, Settings *settings) {
    Error error;
    if (!settings_read(settings, body->value, &error)) {
        char *complaint = error.message;
        Field field = field_get(body, strsep(&complaint, " "));
        return field_invalid(&field, "%s", complaint);
    }
    Field limit = field_get(body, limit_key);
    return settings_set_json(settings, SETTING_MAX_TOKENS, limit.value, &error) ||
           field_invalid(&limit, "%s", strchr(error.message, ' ') + 1);
}

bool common_read_stops(const Field *body, const char *key, Arena *arena, ReplyRequest *request) {
    Field stop = field_get(body, key);
    if (json_is(stop.value, JSON_STRING)) {
        request->stops = &stop.value->text;
        request->stop_count = 1;
        return true;
    }
    if (!json_is(stop.value, JSON_ARRAY)) {
        return !stop.value || field_mismatch(&stop, "a string or an array of strings");
    }
    size_t count = field_count(&stop);
    if (count > REPLY_MAX_STOPS) {
        return field_invalid(&stop, "has %zu strings, and the limit is %d", count, REPLY_MAX_STOPS);
    }
    Slice *stops = arena_alloc(arena, count * sizeof *stops, &body->failure->error);
    if (!stops) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        Field item = field_item(&stop, i);
        if (!field_expect(&item, JSON_STRING)) {
            return false;
        }
        stops[i] = item.value->text;
    }
    request->stops = stops;
    request->stop_count = count;
    return true;
}

bool common_read_effort(const Field *object, const char *key, ThinkingEffort *effort) {
    Field field = field_get(object, key);
    if (!json_is(field.value, JSON_STRING)) {
        return field_allow(&field, JSON_STRING);
    }
    return effort_find(field.value->text, effort) ||
           field_invalid(&field,
                         "must be none, minimal, low, medium, high, xhigh or max, not '%.*s'",
                         SLICE_ARGS(field.value->text));
}

bool common_read_variables(const Field *body, const Json **variables) {
    Field field = field_get(body, "chat_template_kwargs");
    *variables = field.value;
    return field_allow(&field, JSON_OBJECT);
}

bool common_read_format(const Field *format, const Json **schema) {
    static const JsonMember is_object = {
        {"type", sizeof "type" - 1},
        {.type = JSON_STRING, .text = {"object", sizeof "object" - 1}},
    };
    static const Json any_object = {.type = JSON_OBJECT, .count = 1, .members = &is_object};
    if (!json_is(format->value, JSON_OBJECT) || field_count(format) == 0) {
        return field_allow(format, JSON_OBJECT);
    }
    Field type = field_get(format, "type");
    Field nested = field_get(format, "json_schema");
    Field given = field_get(nested.value ? &nested : format, "schema");
    if (json_is_text(type.value, "json_schema") ||
        (json_is_text(type.value, "json_object") && given.value)) {
        *schema = given.value;
        return field_expect(&given, JSON_OBJECT);
    }
    if (json_is_text(type.value, "json_object")) {
        *schema = &any_object;
        return true;
    }
    return json_is_text(type.value, "text") ||
           field_invalid(&type, "must be text, json_object or json_schema");
}
