// Linked into `apus_scripted`, a server whose model wants to say what a test tells it to. Only the
// logits are replaced, so the scheduler, the prompt cache and constraints all run.
//
// Standard input is a socket. Each job's prompt is sent there, and its script is read back: both
// as a count and so many token ids, all int32.
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "engine/engine.h"
#include "models/picks.h"

#define MOST_SCRIPTS 4096
#define SCRIPTED_LOGIT 2000
#define ENDING_LOGIT 1000 // Where the script is over or forbidden, its last token is preferred.

typedef struct {
    size_t prompt_length;
    int32_t count;
    int32_t *tokens;
} Script;

static Script scripts[MOST_SCRIPTS]; // A job's seed is its place here.
static size_t script_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool put(const void *bytes, size_t size) {
    return send(STDIN_FILENO, bytes, size, MSG_NOSIGNAL) == (ssize_t)size;
}

static bool get(void *bytes, size_t size) {
    return recv(STDIN_FILENO, bytes, size, MSG_WAITALL) == (ssize_t)size;
}

static bool ask(const JobRequest *request, Script *script) {
    int32_t length = (int32_t)request->prompt_length;
    script->prompt_length = request->prompt_length;
    if (!put(&length, sizeof length) || !put(request->prompt, length * sizeof(int32_t)) ||
        !get(&script->count, sizeof script->count)) {
        return false;
    }
    script->tokens = calloc(script->count, sizeof(int32_t));
    return script->tokens && get(script->tokens, script->count * sizeof(int32_t));
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names.
Job *__real_engine_submit(Engine *engine, const JobRequest *request, Error *error);
Job *__wrap_engine_submit(Engine *engine, const JobRequest *request, Error *error);
TokenLogit __wrap_model_picked_token(const Model *model, size_t output, size_t nth);
float *__real_model_fetch_row(Model *model, size_t output, Error *error);
float *__wrap_model_fetch_row(Model *model, size_t output, Error *error);

Job *__wrap_engine_submit(Engine *engine, const JobRequest *request, Error *error) {
    JobRequest scripted = *request;
    pthread_mutex_lock(&lock);
    scripted.sampling.seed = script_count;
    bool ok = script_count < MOST_SCRIPTS && ask(request, &scripts[script_count++]);
    pthread_mutex_unlock(&lock);
    if (!ok) {
        error_format(error, ERROR_IO, "no script came");
        return NULL;
    }
    return __real_engine_submit(engine, &scripted, error);
}

TokenLogit __wrap_model_picked_token(const Model *model, size_t output, size_t nth) {
    (void)model;
    (void)output;
    (void)nth;
    return (TokenLogit){.token = PICK_UNDECIDED};
}

float *__wrap_model_fetch_row(Model *model, size_t output, Error *error) {
    float *logits = __real_model_fetch_row(model, output, error);
    const PickRequest *pick = model_pick_requests(model) + output;
    if (logits && pick->choices > 0) {
        const Script *script = &scripts[pick->seed];
        size_t place = pick->position - script->prompt_length;
        logits[script->tokens[script->count - 1]] = ENDING_LOGIT;
        if (place < (size_t)script->count) {
            logits[script->tokens[place]] = SCRIPTED_LOGIT;
        }
    }
    return logits;
}
// NOLINTEND(bugprone-reserved-identifier)
