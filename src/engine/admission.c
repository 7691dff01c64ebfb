#include "engine/admission.h"

#include "base/checked.h"
#include "models/encoding.h"

void admission_init(Admission *admission, Budget *budget, const Model *model,
                    const EngineOptions *options) {
    *admission = (Admission){
        .budget = budget,
        .model = model,
        .parallel = options->parallel ? options->parallel : ENGINE_PARALLEL,
        .queue_size = options->queue_size ? options->queue_size : ENGINE_QUEUE_SIZE,
    };
    pthread_mutex_init(&admission->allotting, NULL);
    pthread_mutex_init(&admission->lock, NULL);
}

void admission_free(Admission *admission) {
    pthread_mutex_destroy(&admission->lock);
    pthread_mutex_destroy(&admission->allotting);
}

// Jobs that will begin as soon as they are seen take no place in the queue.
static bool check_queue(const Admission *admission, Error *error) {
    size_t begun = admission->stats.active + admission->stats.paused;
    size_t about_to_begin = admission->lacks_memory ? 0 : admission->parallel - begun;
    size_t queued = admission->accepted - admission->dequeued;
    return queued < size_add(admission->queue_size, about_to_begin) ||
           error_set(error, ERROR_QUEUE_FULL,
                     "the queue is full, at %zu waiting; try again later, or raise --queue-size",
                     queued);
}

static size_t room(const Admission *admission) {
    size_t held = model_host_state_size(admission->model) + admission->cache_overhead;
    return size_add(budget_left(admission->budget), held);
}

// Sequences can be paused, but a waiting request keeps its own memory. So requests must leave
// enough for the longest sequence to finish alone, and for the towers that it may need.
static bool check_memory(const Admission *admission, size_t longest, Error *error) {
    size_t live = admission->accepted - admission->dequeued + admission->stats.active +
                  admission->stats.paused;
    size_t kept = size_add(model_host_sequence_cost(admission->model, longest),
                           model_host_tower_claim(admission->model));
    return live == 0 || room(admission) >= kept ||
           error_set(error, ERROR_QUEUE_FULL,
                     "the queue is full: the memory beside %zu requests is kept for a sequence of "
                     "%zu tokens; try again later, or raise --mem-limit",
                     live, longest);
}

bool admission_accept(Admission *admission, const Job *job, Error *error) {
    pthread_mutex_lock(&admission->lock);
    size_t arriving = size_max(admission->longest_arriving, job_longest(job));
    bool ok = check_queue(admission, error) &&
              check_memory(admission, size_max(admission->longest, arriving), error);
    if (ok) {
        admission->accepted++;
        admission->longest_arriving = arriving;
    }
    pthread_mutex_unlock(&admission->lock);
    return ok;
}

void admission_update(Admission *admission, const SchedulerReport *report) {
    pthread_mutex_lock(&admission->lock);
    admission->stats = report->stats;
    admission->dequeued = report->dequeued;
    admission->lacks_memory = report->lacks_memory;
    admission->cache_overhead = report->cache_overhead;
    admission->longest = report->longest;
    if (report->received == admission->accepted) {
        admission->longest_arriving = 0;
    }
    pthread_mutex_unlock(&admission->lock);
}

size_t admission_settled_left(Admission *admission) {
    pthread_mutex_lock(&admission->allotting);
    size_t left = budget_left(admission->budget);
    pthread_mutex_unlock(&admission->allotting);
    return left;
}

size_t admission_room(Admission *admission) {
    pthread_mutex_lock(&admission->lock);
    size_t size = room(admission);
    pthread_mutex_unlock(&admission->lock);
    return size;
}

EngineStats admission_stats(Admission *admission) {
    pthread_mutex_lock(&admission->lock);
    EngineStats stats = admission->stats;
    stats.queued = admission->accepted - admission->dequeued;
    pthread_mutex_unlock(&admission->lock);
    return stats;
}
