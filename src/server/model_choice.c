#include "server/model_choice.h"

#include "base/system.h"

bool model_choice_refuse(Call *call, const char *name) {
    Field model = field_get(&call->body, "model");
    field_format(&model, ERROR_NOT_FOUND,
                 "'%.200s' is not served here; GET /v1/models lists what is", name);
    return false;
}

bool model_choice_request(Call *call) {
    ModelPool *pool = call->service->options.pool;
    Error *error = &call->failure.error;
    Field model = field_get(&call->body, "model");
    if (pool_only_model(pool)) {
        return field_allow(&model, JSON_STRING) && pool_request(pool, NULL, &call->lease, error);
    }
    if (!json_is(model.value, JSON_STRING)) {
        return field_mismatch(&model, "one of the ids that GET /v1/models lists");
    }
    Slice name = model.value->text;
    if (strlen(name.bytes) < name.length) {
        return field_invalid(&model, "must not hold a NUL");
    }
    return pool_request(pool, name.bytes, &call->lease, error) ||
           (error->code == ERROR_NOT_FOUND && model_choice_refuse(call, name.bytes));
}

LeaseState model_choice_wait(Call *call, double seconds) {
    Failure *failure = &call->failure;
    double deadline = system_seconds() + seconds;
    LeaseState state;
    do {
        state = pool_wait(call->service->options.pool, &call->lease, SERVICE_WATCH_SECONDS,
                          &failure->error);
        if (state == LEASE_WAITING && !call_check_client(call)) {
            return LEASE_FAILED;
        }
    } while (state == LEASE_WAITING && system_seconds() < deadline);

    // Neither the request's fault, nor one that another try would mend.
    ErrorCode code = failure->error.code;
    if (state == LEASE_FAILED && code != ERROR_CANCELLED && code != ERROR_DEVICE) {
        failure->status = HTTP_SERVER_ERROR;
        failure->code = "model_load_failed";
    }
    return state;
}
