// Jobs wait in a queue, and begin in order once they have a place, memory and rows. Older choices
// come first for memory. One that lacks it evicts the cache, and then pauses newer ones, newest
// first; a paused choice is recomputed later, to the same bits. So the oldest always advances.
#include "engine/scheduler.h"

#include <math.h>

#include "base/checked.h"
#include "base/system.h"
#include "engine/followers.h"
#include "engine/generate.h"
#include "engine/step_plan.h"

// Sequences that share the budget leave this much for requests and their replies.
#define HEADROOM_SHARE 8
#define HEADROOM_MOST (64 * MIB)

// Nothing tells the scheduler of a job that was cancelled, or of memory that a request gave back.
#define REVIEW_SECONDS 0.05
// Asking for memory in vain can take milliseconds, so it is rare while others are running.
#define RETRY_SECONDS 1.0

// After a step, the disk cache may have the engine's thread for a share of that step's time.
#define READING_SHARE 1.0
#define WRITING_SHARE 0.125
#define LONGEST_DISK_TURN 0.2
#define SHORTEST_DISK_TURN 0.001

typedef struct {
    Job *oldest;
    Job *newest;
    size_t count;
} JobList;

struct Scheduler {
    StateStore *store;
    Admission *admission;
    Sampler *sampler;
    StepPlan plan;
    double patience;
    size_t headroom;

    JobList queue;
    JobList running; // Paused ones too, in the order in which they began.
    SchedulerReport report;

    // Of the step that is being prepared.
    double now;
    size_t supplied; // Choices that have their memory.
    bool may_retry;

    // By system_seconds.
    double review_time;   // When the queue is next looked at.
    double retry_time;    // When those that were refused memory next ask.
    double starved_since; // Of the oldest choice, or 0.
    double step_end;
    double step_seconds;
};

static void list_append(JobList *list, Job *job) {
    job->older = list->newest;
    job->newer = NULL;
    *(job->older ? &job->older->newer : &list->oldest) = job;
    list->newest = job;
    list->count++;
}

static void list_remove(JobList *list, Job *job) {
    *(job->older ? &job->older->newer : &list->oldest) = job->newer;
    *(job->newer ? &job->newer->older : &list->newest) = job->older;
    list->count--;
}

// Ending jobs

static void fail_job(Scheduler *scheduler, Job *job, const Error *failure) {
    for (size_t i = 0; i < job->request.choices; i++) {
        state_store_discard(scheduler->store, &job->choices[i]);
        choice_end(&job->choices[i]);
    }
    event_queue_fail(&job->events, failure);
}

// Ends the choices that nobody reads, caches what ended ones computed, and tells if any is left.
static bool retire_choices(Scheduler *scheduler, Job *job) {
    bool abandoned = atomic_load(&job->open_choices) == 0;
    // Until the others are born, the first choice works for them too.
    bool shared = job->choices[job->request.choices - 1].state == CHOICE_UNBORN;
    bool any_left = false;
    for (Choice *choice = job->choices; choice < job->choices + job->request.choices; choice++) {
        if (abandoned || (!shared && atomic_load(&choice->closed))) {
            choice_end(choice);
        }
        if (choice->state == CHOICE_ENDED && choice->sequence) {
            state_store_take_back(scheduler->store, choice);
            scheduler->retry_time = 0;
        }
        any_left |= choice->state != CHOICE_ENDED;
    }
    return any_left;
}

static void retire_running(Scheduler *scheduler) {
    for (Job *job = scheduler->running.oldest, *newer; job; job = newer) {
        newer = job->newer;
        if (!retire_choices(scheduler, job)) {
            list_remove(&scheduler->running, job);
            job_release(job);
            scheduler->retry_time = 0;
            scheduler->review_time = 0;
        }
    }
}

static void dequeue(Scheduler *scheduler, Job *job) {
    follower_stop_waiting(job);
    list_remove(&scheduler->queue, job);
    scheduler->report.dequeued++;
}

// Memory

// False if no choice newer than `needy`, which is running, holds memory.
static bool pause_newest(Scheduler *scheduler, const Choice *needy) {
    for (Job *job = scheduler->running.newest;; job = job->older) {
        for (size_t i = job->request.choices; i-- > 0;) {
            Choice *choice = &job->choices[i];
            if (choice == needy) {
                return false;
            }
            if (choice->sequence) {
                state_store_take_back(scheduler->store, choice);
                scheduler->report.stats.pauses++;
                return true;
            }
        }
    }
}

// A job that has not begun can wait for the disk cache to finish with its pages.
static bool take_from_others(Scheduler *scheduler, const Choice *needy) {
    DiskCache *disk = scheduler->store->disk;
    return job_has_begun(needy->job) &&
           ((disk && disk_cache_give_up_write(disk)) || pause_newest(scheduler, needy));
}

// The plan has room for any one sequence, so what the oldest lacks is held by requests, and will
// most likely come back.
static void starve(Scheduler *scheduler, Choice *choice, Error *error) {
    DiskCache *disk = scheduler->store->disk;
    if (scheduler->starved_since == 0 || (disk && disk_cache_activity(disk) != DISK_IDLE)) {
        scheduler->starved_since = scheduler->now;
    } else if (scheduler->now - scheduler->starved_since > scheduler->patience) {
        error_format_prefix(error, "a sequence of %zu tokens does not fit", choice_length(choice));
        fail_job(scheduler, choice->job, error);
        scheduler->starved_since = 0;
    }
}

static void refuse(Scheduler *scheduler, Choice *choice, bool had_sequence, Error *error) {
    if (had_sequence && !choice->loading) {
        sequence_truncate(choice->sequence, sequence_length(choice->sequence));
    } else {
        state_store_take_back(scheduler->store, choice);
    }
    choice->was_refused = true;
    bool is_oldest = scheduler->supplied == 0;
    scheduler->retry_time = scheduler->now + (is_oldest ? REVIEW_SECONDS : RETRY_SECONDS);
    if (is_oldest) {
        starve(scheduler, choice, error);
    }
}

// False if the choice must wait, or has failed. The oldest may use the headroom.
static bool find_memory(Scheduler *scheduler, Choice *choice) {
    if (choice->was_refused && !scheduler->may_retry) {
        return false;
    }
    bool had_sequence = choice->sequence != NULL;
    size_t headroom = scheduler->supplied == 0 ? 0 : scheduler->headroom;
    Error error;
    while (!state_store_supply(scheduler->store, choice, headroom, &error)) {
        if (!take_from_others(scheduler, choice)) {
            refuse(scheduler, choice, had_sequence, &error);
            return false;
        }
    }
    choice->was_refused = false;
    if (scheduler->supplied++ == 0) {
        scheduler->starved_since = 0;
    }
    return true;
}

// Gathering a step

static void show_progress(const Choice *choice) {
    if (choice->index == 0 && choice->reply.length == 0) {
        atomic_store(&choice->job->prompt_done, sequence_length(choice->sequence));
    }
}

static void offer(Scheduler *scheduler, Choice *choice) {
    if (choice->loading) {
        return;
    }
    if (!choice->job->has_computed) {
        atomic_store(&choice->job->prompt_cached, sequence_length(choice->sequence));
    }
    show_progress(choice);
    step_plan_offer(&scheduler->plan, choice);
}

// False at the first choice that must wait, so that small jobs cannot starve a large one.
static bool gather_running(Scheduler *scheduler) {
    EngineStats *stats = &scheduler->report.stats;
    stats->active = 0;
    for (Job *job = scheduler->running.oldest; job; job = job->newer) {
        bool is_active = false;
        for (size_t i = 0; i < job->request.choices; i++) {
            Choice *choice = &job->choices[i];
            if (choice->state != CHOICE_LIVE) {
                continue;
            }
            if (!find_memory(scheduler, choice)) {
                return false;
            }
            offer(scheduler, choice);
            stats->active += !is_active;
            is_active = true;
        }
    }
    return true;
}

// A job that would get no rows takes no memory yet, and others may pass it.
static void try_to_begin(Scheduler *scheduler, Job *job, Leaders *leaders) {
    if (follower_must_wait(job, leaders, scheduler->store) ||
        !step_plan_would_serve(&scheduler->plan, job->request.prompt_length - job->cached_guess)) {
        return;
    }
    if (!find_memory(scheduler, job->choices)) {
        scheduler->report.lacks_memory = true;
        return;
    }
    dequeue(scheduler, job);
    list_append(&scheduler->running, job);
    scheduler->report.stats.active++;
    offer(scheduler, job->choices);
    leaders_offer(leaders, job);
    atomic_store(&job->began, system_seconds());
}

// It takes time for each job, so it is not done at every step.
static void review_queue(Scheduler *scheduler, bool all_are_supplied) {
    SchedulerReport *report = &scheduler->report;
    report->lacks_memory = !all_are_supplied;
    report->longest = 0;
    Leaders leaders = {0};
    for (Job *job = scheduler->running.oldest; job; job = job->newer) {
        leaders_offer(&leaders, job);
        report->longest = size_max(report->longest, job_longest(job));
    }
    for (Job *job = scheduler->queue.oldest, *newer; job; job = newer) {
        newer = job->newer;
        if (!retire_choices(scheduler, job)) {
            dequeue(scheduler, job);
            job_release(job);
            continue;
        }
        report->longest = size_max(report->longest, job_longest(job));
        if (!report->lacks_memory && scheduler->running.count < scheduler->admission->parallel) {
            try_to_begin(scheduler, job, &leaders);
        }
    }
    scheduler->review_time = scheduler->now + REVIEW_SECONDS;
}

// A job's hit is counted with its first rows, when it can no longer change.
static void count_hits(Scheduler *scheduler) {
    EngineStats *stats = &scheduler->report.stats;
    for (size_t i = 0; i < scheduler->plan.span_count; i++) {
        Job *job = scheduler->plan.choices[i]->job;
        if (!job->has_computed) {
            size_t cached = atomic_load(&job->prompt_cached);
            job->has_computed = true;
            stats->jobs_begun++;
            stats->prompt_tokens += job->request.prompt_length;
            stats->cached_tokens += cached;
            stats->cache_hits += cached > 0;
        }
    }
}

static size_t size_of_running(const Scheduler *scheduler) {
    size_t size = 0;
    for (const Job *job = scheduler->running.oldest; job; job = job->newer) {
        for (size_t i = 0; i < job->request.choices; i++) {
            size += job->choices[i].sequence ? sequence_size(job->choices[i].sequence) : 0;
        }
    }
    return size;
}

static void send_report(Scheduler *scheduler) {
    StateStore *store = scheduler->store;
    EngineStats *stats = &scheduler->report.stats;
    stats->paused = scheduler->running.count - stats->active;
    stats->cache_bytes = state_store_trim(store, size_of_running(scheduler));
    stats->cache_entries = store->memory ? prompt_cache_count(store->memory) : 0;
    stats->evictions = store->evictions;
    stats->disk_hits = store->disk_hits;
    if (store->disk) {
        disk_cache_usage(store->disk, &stats->disk_entries, &stats->disk_bytes);
    }
    admission_update(scheduler->admission, &scheduler->report);
}

static void prepare_step(Scheduler *scheduler) {
    retire_running(scheduler);
    step_plan_clear(&scheduler->plan);
    scheduler->supplied = 0;
    scheduler->may_retry = scheduler->now >= scheduler->retry_time;
    bool all_are_supplied = gather_running(scheduler);
    if (scheduler->now >= scheduler->review_time) {
        review_queue(scheduler, all_are_supplied);
    }
    state_store_free_up(scheduler->store, scheduler->headroom);
    step_plan_fill(&scheduler->plan);
    count_hits(scheduler);
    send_report(scheduler);
}

// Running it

static bool run_step(Scheduler *scheduler, Error *fatal) {
    Error error;
    const StepPlan *plan = &scheduler->plan;
    Model *model = scheduler->store->model;
    bool stepped = generate_step(model, plan->spans, plan->choices, plan->span_count, &error);
    if (!stepped && error.code == ERROR_DEVICE) {
        *fatal = error;
        return false;
    }
    size_t row = 0;
    for (size_t i = 0; i < plan->span_count; i++) {
        Choice *choice = plan->choices[i];
        if (!stepped) {
            fail_job(scheduler, choice->job, &error);
            continue;
        }
        if (choice->state == CHOICE_LIVE) {
            show_progress(choice);
        }
        for (size_t end = row + plan->spans[i].outputs; row < end; row++) {
            if (choice->state == CHOICE_LIVE &&
                !generate_from_row(choice, model, scheduler->sampler, row, &error)) {
                if (error.code == ERROR_DEVICE) {
                    *fatal = error;
                    return false;
                }
                fail_job(scheduler, choice->job, &error);
            }
        }
    }
    return true;
}

static void finish_step(Scheduler *scheduler, double start) {
    StepPlan *plan = &scheduler->plan;
    for (size_t i = 0; i < plan->span_count; i++) {
        if (plan->choices[i]->sequence) {
            state_store_note_rows(scheduler->store, plan->choices[i], plan->spans[i].count);
        }
    }
    scheduler->step_end = system_seconds();
    scheduler->step_seconds = scheduler->step_end - start;
    step_plan_note_time(plan, scheduler->step_seconds);
    if (plan->shape.prefill_rows > 0) {
        scheduler->review_time = 0;
    }
}

// The time until which the model leaves the thread to the disk cache.
static double end_of_disk_turn(const Scheduler *scheduler) {
    static const double shares[] = {[DISK_READING] = READING_SHARE, [DISK_WRITING] = WRITING_SHARE};
    double share = shares[disk_cache_activity(scheduler->store->disk)];
    double seconds = fmin(share * scheduler->step_seconds, LONGEST_DISK_TURN);
    return seconds < SHORTEST_DISK_TURN ? 0 : scheduler->step_end + seconds;
}

bool scheduler_step(Scheduler *scheduler, double *wake_time, Error *error) {
    DiskCache *disk = scheduler->store->disk;
    if (disk && !disk_cache_serve(disk, error)) {
        return false;
    }
    scheduler->now = system_seconds();
    *wake_time = disk && scheduler->plan.span_count > 0 ? end_of_disk_turn(scheduler) : 0;
    if (scheduler->now < *wake_time) {
        return true;
    }
    prepare_step(scheduler);
    if (scheduler->plan.span_count == 0) {
        bool has_jobs = scheduler->queue.count + scheduler->running.count > 0;
        *wake_time = has_jobs ? scheduler->now + REVIEW_SECONDS : INFINITY;
        return true;
    }
    double start = system_seconds();
    if (!run_step(scheduler, error)) {
        return false;
    }
    finish_step(scheduler, start);
    return true;
}

void scheduler_add(Scheduler *scheduler, Job *job) {
    // Not sooner, because a scheduler is made before its model takes its memory.
    if (scheduler->queue.count + scheduler->running.count == 0) {
        const StateStore *store = scheduler->store;
        size_t room = size_add(budget_left(store->budget), model_host_state_size(store->model));
        scheduler->headroom = size_min(room / HEADROOM_SHARE, HEADROOM_MOST);
    }
    list_append(&scheduler->queue, job);
    scheduler->report.received++;
    scheduler->review_time = 0;
}

void scheduler_fail_all(Scheduler *scheduler, const Error *failure) {
    for (Job *job; (job = scheduler->queue.oldest);) {
        dequeue(scheduler, job);
        list_append(&scheduler->running, job);
    }
    for (Job *job = scheduler->running.oldest; job; job = job->newer) {
        fail_job(scheduler, job, failure);
    }
    prepare_step(scheduler);
}

Scheduler *scheduler_create(StateStore *store, Admission *admission, const EngineOptions *options,
                            Error *error) {
    Scheduler *scheduler = budget_alloc(store->budget, sizeof *scheduler, error);
    if (!scheduler) {
        return NULL;
    }
    const ModelInfo *info = model_info(store->model);
    *scheduler = (Scheduler){
        .store = store,
        .admission = admission,
        .sampler = sampler_create(store->budget, info->vocabulary, error),
        .patience = options->patience > 0 ? options->patience : ENGINE_PATIENCE,
    };
    if (!scheduler->sampler || !step_plan_init(&scheduler->plan, store->budget, info, error)) {
        scheduler_free(scheduler);
        return NULL;
    }
    return scheduler;
}

void scheduler_free(Scheduler *scheduler) {
    if (scheduler) {
        sampler_free(scheduler->sampler);
        step_plan_free(&scheduler->plan);
        budget_free(scheduler);
    }
}
