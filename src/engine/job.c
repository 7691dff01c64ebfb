#include "engine/job.h"

#include <math.h>

#include "base/checked.h"
#include "base/system.h"

static bool check_token(const char *field, int32_t token, const ModelInfo *model, Error *error) {
    if (token < 0 || (size_t)token >= model->vocabulary) {
        return error_set(error, ERROR_INVALID, "%s has token %d, but ids run from 0 to %zu", field,
                         token, model->vocabulary - 1);
    }
    return true;
}

bool engine_check_bias(const ModelInfo *model, LogitBias bias, Error *error) {
    if (!(bias.bias < INFINITY)) {
        return error_set(error, ERROR_INVALID, "logit_bias cannot add %g to token %d", bias.bias,
                         bias.token);
    }
    return check_token("logit_bias", bias.token, model, error);
}

static KvCoding coding_of(const JobRequest *request, const ModelInfo *model) {
    return kv_coding_of_bits(request->kv_bits, model->kv_coding);
}

static size_t context_of(const JobRequest *request, const ModelInfo *model) {
    return model->coded_contexts[coding_of(request, model)];
}

static bool check_prompt(const JobRequest *request, const ModelInfo *model, Error *error) {
    if (request->prompt_length == 0) {
        return error_set(error, ERROR_INVALID, "prompt is empty");
    }
    size_t context = context_of(request, model);
    if (size_add(request->prompt_length, request->max_tokens > 0) > context) {
        // Agents match these words, and read the counts from them.
        return error_set(error, ERROR_CONTEXT_FULL,
                         "prompt is too long: %zu tokens > %zu; the maximum context length is "
                         "%zu tokens, for prompt and reply together%s",
                         request->prompt_length,
                         context - size_min(context, request->max_tokens > 0), context,
                         context < model->context ? ", with this kv_bits" : "");
    }
    for (size_t i = 0; i < request->prompt_length; i++) {
        if (!check_token("prompt", request->prompt[i], model, error)) {
            return false;
        }
    }
    return true;
}

static bool check_request(const JobRequest *request, const ModelInfo *model, Error *error) {
    if (request->choices < 1 || request->choices > ENGINE_MAX_CHOICES) {
        return error_set(error, ERROR_INVALID, "n must be from 1 to %d, not %zu",
                         ENGINE_MAX_CHOICES, request->choices);
    }
    if (request->kv_bits != 0 && request->kv_bits != 4 && request->kv_bits != 8) {
        return error_set(error, ERROR_INVALID, "kv_bits must be 4 or 8, not %zu", request->kv_bits);
    }
    if (request->top_logprobs > ENGINE_MAX_TOP_LOGPROBS) {
        return error_set(error, ERROR_INVALID, "top_logprobs must be from 0 to %d, not %zu",
                         ENGINE_MAX_TOP_LOGPROBS, request->top_logprobs);
    }
    for (size_t i = 0; i < request->sampling.bias_count; i++) {
        if (!engine_check_bias(model, request->sampling.biases[i], error)) {
            return false;
        }
    }
    return check_prompt(request, model, error) && job_media_check(request, model, error);
}

// Copies to `*next`, and moves that on.
static const void *copy_array(char **next, const void *items, size_t size) {
    *next += size;
    return size > 0 ? memcpy(*next - size, items, size) : NULL;
}

static bool start_constraint(Choice *choice, const ConstraintSource *source, Budget *budget,
                             Error *error) {
    choice->constraint = source ? source->start(source, budget, error) : NULL;
    return !source || choice->constraint;
}

Job *job_create(Budget *budget, const ModelInfo *model, const JobRequest *request, Error *error) {
    if (!check_request(request, model, error)) {
        return NULL;
    }
    size_t boundaries_size = request->boundary_count * sizeof(size_t);
    size_t prompt_size = request->prompt_length * sizeof(int32_t);
    size_t stops_size = size_mul(request->stop_token_count, sizeof(int32_t));
    size_t size = sizeof(Job) + request->choices * sizeof(Choice) + boundaries_size + prompt_size;
    Job *job = budget_alloc(budget, size_add(size, stops_size), error);
    if (!job) {
        return NULL;
    }
    char *next = (char *)(job->choices + request->choices);
    job->request = *request;
    job->request.boundaries = copy_array(&next, request->boundaries, boundaries_size);
    job->request.prompt = copy_array(&next, request->prompt, prompt_size);
    job->request.stop_tokens = copy_array(&next, request->stop_tokens, stops_size);
    size_t context = context_of(request, model);
    job->request.max_tokens = size_min(request->max_tokens, context - request->prompt_length);
    job->coding = coding_of(request, model);
    job->longest = (request->prompt_length + job->request.max_tokens) * model->context / context;
    job->request.sampling.biases = NULL;
    job->request.sampling.bias_count = 0;
    job->request.constraint = NULL;
    atomic_init(&job->references, 1);
    atomic_init(&job->open_choices, request->choices);
    event_queue_init(&job->events, budget, request->gather_seconds);
    job->submitted = system_seconds();
    if (!job_media_take(&job->media, budget, model, &job->request, error)) {
        job_release(job);
        return NULL;
    }

    for (size_t i = 0; i < request->choices; i++) {
        Choice *choice = &job->choices[i];
        choice->job = job;
        choice->index = i;
        choice->state = i == 0 ? CHOICE_LIVE : CHOICE_UNBORN;
        choice->reply.budget = budget;
        choice->next_output = i == 0 && request->score_prompt ? 0 : request->prompt_length - 1;
        if (!penalties_init(&choice->penalties, budget, &request->sampling, request->prompt,
                            request->prompt_length, model->vocabulary, error) ||
            !start_constraint(choice, request->constraint, budget, error)) {
            job_release(job);
            return NULL;
        }
    }
    return job;
}

void job_retain(Job *job) {
    atomic_fetch_add(&job->references, 1);
}

void job_release(Job *job) {
    if (atomic_fetch_sub(&job->references, 1) > 1) {
        return;
    }
    for (size_t i = 0; i < job->request.choices; i++) {
        buffer_free(&job->choices[i].reply);
        penalties_free(&job->choices[i].penalties);
        constraint_free(job->choices[i].constraint);
    }
    job_media_free(&job->media, &job->request);
    event_queue_free(&job->events);
    budget_free(job);
}

bool choice_reserve_output(Choice *choice, size_t most_outputs, Error *error) {
    Job *job = choice->job;
    const JobRequest *request = &job->request;
    // Each choice may get a token and its end.
    size_t events = 2 * request->choices + (request->score_prompt ? most_outputs : 0);
    bool starts_all = job->choices[request->choices - 1].state == CHOICE_UNBORN;
    if (choice->constraint && !choice->constraint->calls->reserve(choice->constraint, error)) {
        return false;
    }
    Choice *end = starts_all ? job->choices + request->choices : choice + 1;
    for (; choice < end; choice++) {
        if (!buffer_reserve(&choice->reply, sizeof(int32_t), error) ||
            !penalties_reserve(&choice->penalties, error)) {
            return false;
        }
    }
    return event_queue_reserve(&job->events, events, request->top_logprobs, error);
}

void choice_forget_drafts(Choice *choice) {
    ChoiceDrafting *drafting = &choice->drafting;
    if (drafting->memory) {
        drafting->memory->free(drafting->memory);
    }
    drafting->memory = NULL;
    drafting->length = 0;
}

JobEventKind job_next(Job *job, double timeout, JobEvent *event, Error *error) {
    double deadline = system_seconds() + timeout;
    while (atomic_load(&job->open_choices) > 0) {
        JobEventKind kind = event_queue_pop(&job->events, deadline, event, error);
        if (kind == JOB_WAITING || kind == JOB_FAILED || kind == JOB_PROMPT_TOKEN) {
            return kind;
        }
        if (!atomic_load(&job->choices[event->choice].closed)) {
            if (kind != JOB_TOKEN) {
                job_stop_choice(job, event->choice);
            }
            return kind;
        }
    }
    *event = (JobEvent){.kind = JOB_DONE};
    return JOB_DONE;
}

JobProgress job_progress(const Job *job) {
    double began = atomic_load(&job->began);
    return (JobProgress){.total = job->request.prompt_length,
                         .done = atomic_load(&job->prompt_done),
                         .cached = atomic_load(&job->prompt_cached),
                         .drafts = atomic_load(&job->drafts),
                         .accepted_drafts = atomic_load(&job->accepted_drafts),
                         .has_begun = began != 0,
                         .queue_seconds = (began != 0 ? began : system_seconds()) - job->submitted};
}

void job_stop_choice(Job *job, size_t choice) {
    if (!atomic_exchange(&job->choices[choice].closed, true)) {
        atomic_fetch_sub(&job->open_choices, 1);
    }
}

void job_free(Job *job) {
    if (job) {
        atomic_store(&job->open_choices, 0);
        job_release(job);
    }
}
