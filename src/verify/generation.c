#include "verify/generation.h"

#include <math.h>

#include "base/checked.h"

#define NEIGHBOUR_PROMPT_LENGTH 75

static JobRequest request_for(const Exercise *exercise, ReplyKind kind) {
    return (JobRequest){.prompt = exercise->prompt,
                        .prompt_length = exercise->prompt_length,
                        .max_tokens = exercise->reply_length,
                        .choices = 1,
                        .sampling = exercise->sampling[kind],
                        .hash_logits = true};
}

// Records the first choice of a job, whose tokens are those of the reply from `index` on.
static bool record(Job *job, ReplyKind kind, size_t index, Generation *generation, Error *error) {
    ReplyTrace *reply = &generation->trace.replies[kind];
    JobEvent event;
    while (job_next(job, INFINITY, &event, error) != JOB_DONE) {
        if (event.kind == JOB_FAILED) {
            return false;
        }
        if (event.kind == JOB_TOKEN && event.choice == 0) {
            reply->tokens[index] = event.chosen.token;
            reply->picks[index] = event.chosen.token;
            reply->hashes[index++] = event.logit_hash;
        }
    }
    JobProgress progress = job_progress(job);
    generation->drafts += progress.drafts;
    generation->accepted_drafts += progress.accepted_drafts;
    if (index == generation->trace.length) {
        generation->cached = size_min(generation->cached, progress.cached);
    }
    return true;
}

static bool run_job(Engine *engine, const JobRequest *request, ReplyKind kind, size_t index,
                    Generation *generation, Error *error) {
    Job *job = engine_submit(engine, request, error);
    bool ok = job && record(job, kind, index, generation, error);
    job_free(job);
    return ok;
}

static bool run_resumed(Engine *engine, Budget *budget, JobRequest request, ReplyKind kind,
                        Generation *generation, Error *error) {
    size_t half = generation->trace.length / 2;
    request.max_tokens = half;
    int32_t *longer = budget_alloc(budget, (request.prompt_length + half) * sizeof *longer, error);
    bool ok = longer && run_job(engine, &request, kind, 0, generation, error);
    if (ok) {
        memcpy(longer, request.prompt, request.prompt_length * sizeof *longer);
        memcpy(longer + request.prompt_length, generation->trace.replies[kind].tokens,
               half * sizeof *longer);
        request.prompt = longer;
        request.prompt_length += half;
        request.max_tokens = generation->trace.length - half;
        ok = run_job(engine, &request, kind, half, generation, error);
    }
    budget_free(longer);
    return ok;
}

// The choices of one job share every step, however the jobs' arrivals fall.
static bool run_batched(Engine *engine, const Exercise *exercise, Generation *generation,
                        Error *error) {
    Job *jobs[REPLY_KINDS] = {0};
    bool ok = true;
    for (ReplyKind kind = 0; ok && kind < REPLY_KINDS; kind++) {
        JobRequest request = request_for(exercise, kind);
        request.choices = 2;
        jobs[kind] = engine_submit(engine, &request, error);
        ok = jobs[kind] != NULL;
    }
    JobRequest other = request_for(exercise, REPLY_SEEDED);
    other.prompt_length =
        size_min(size_div_up(exercise->prompt_length, 2), NEIGHBOUR_PROMPT_LENGTH);
    other.prompt += exercise->prompt_length - other.prompt_length;
    Job *neighbour = ok ? engine_submit(engine, &other, error) : NULL;
    ok = neighbour != NULL;
    for (ReplyKind kind = 0; kind < REPLY_KINDS; kind++) {
        ok = ok && record(jobs[kind], kind, 0, generation, error);
        job_free(jobs[kind]);
    }
    job_free(neighbour);
    return ok;
}

bool generation_run(Engine *engine, Budget *budget, const Exercise *exercise, Manner manner,
                    Generation *generation, Error *error) {
    generation->cached = SIZE_MAX;
    if (manner == GENERATE_BATCHED) {
        return run_batched(engine, exercise, generation, error);
    }
    for (ReplyKind kind = 0; kind < REPLY_KINDS; kind++) {
        JobRequest request = request_for(exercise, kind);
        if (!(manner == GENERATE_RESUMED
                  ? run_resumed(engine, budget, request, kind, generation, error)
                  : run_job(engine, &request, kind, 0, generation, error))) {
            return false;
        }
    }
    return true;
}
