// Jobs wait in a queue, and begin in order once they have a place, memory and rows.
#include "engine/scheduler.h"

#include <math.h>

#include "base/checked.h"
#include "base/system.h"
#include "engine/allotment.h"
#include "engine/encoder.h"
#include "engine/followers.h"
#include "engine/generate.h"
#include "engine/speculation.h"

// Nothing tells the scheduler of a queued job that was cancelled.
#define REVIEW_SECONDS 0.05

// After a step, the disk cache may have the engine's thread for a share of that step's time.
#define READING_SHARE 1.0
#define WRITING_SHARE 0.125
#define LONGEST_DISK_TURN 0.2
#define SHORTEST_DISK_TURN 0.001

struct Scheduler {
    StateStore *store;
    Admission *admission;
    Sampler *sampler;
    Allotment allotment;
    StepPlan plan;
    Speculation *speculation; // NULL without a drafter.
    Encoder encoder;

    JobList queue;
    JobList running; // Paused ones too, in the order in which they began.
    SchedulerReport report;

    // By system_seconds.
    double now;
    double review_time; // When the queue is next looked at.
    double step_end;
    double step_seconds;
};

// Ending jobs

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
            allotment_note_release(&scheduler->allotment);
        }
        any_left |= choice->state != CHOICE_ENDED;
    }
    return any_left;
}

static void retire_running(Scheduler *scheduler) {
    for (Job *job = scheduler->running.oldest, *newer; job; job = newer) {
        newer = job->newer;
        if (!retire_choices(scheduler, job)) {
            job_list_remove(&scheduler->running, job);
            job_release(job);
            allotment_note_release(&scheduler->allotment);
            scheduler->review_time = 0;
        }
    }
}

static void dequeue(Scheduler *scheduler, Job *job) {
    follower_stop_waiting(job);
    job_list_remove(&scheduler->queue, job);
    scheduler->report.dequeued++;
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
    if (!encoder_offer(&scheduler->encoder, choice)) {
        step_plan_offer(&scheduler->plan, choice);
    }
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
            if (!allotment_ask(&scheduler->allotment, choice)) {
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
    if (!allotment_ask(&scheduler->allotment, job->choices)) {
        scheduler->report.lacks_memory = true;
        return;
    }
    dequeue(scheduler, job);
    job_list_append(&scheduler->running, job);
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
    scheduler->report.cache_overhead = state_store_overhead(store);
    stats->pauses = scheduler->allotment.pauses;
    stats->encodes = scheduler->encoder.encodes;
    stats->evictions = store->evictions;
    stats->disk_hits = store->disk_hits;
    if (store->disk) {
        disk_cache_usage(store->disk, &stats->disk_entries, &stats->disk_bytes);
    }
    admission_update(scheduler->admission, &scheduler->report);
}

static void prepare_step(Scheduler *scheduler) {
    pthread_mutex_lock(&scheduler->admission->allotting);
    retire_running(scheduler);
    step_plan_clear(&scheduler->plan);
    encoder_clear(&scheduler->encoder);
    allotment_begin_round(&scheduler->allotment, scheduler->now);
    bool all_are_supplied = gather_running(scheduler);
    if (scheduler->now >= scheduler->review_time) {
        review_queue(scheduler, all_are_supplied);
    }
    state_store_leave_headroom(scheduler->store, scheduler->allotment.headroom);
    step_plan_fill(&scheduler->plan);
    count_hits(scheduler);
    send_report(scheduler);
    pthread_mutex_unlock(&scheduler->admission->allotting);
}

// Running it

static bool read_rows(Scheduler *scheduler, Error *fatal) {
    const StepPlan *plan = &scheduler->plan;
    size_t row = 0;
    for (size_t i = 0; i < plan->span_count; row += plan->spans[i++].outputs) {
        Choice *choice = plan->choices[i];
        if (choice->state == CHOICE_LIVE) {
            show_progress(choice);
        }
        Error error;
        if (generate_from_span(choice, scheduler->store->model, scheduler->sampler, &plan->spans[i],
                               row, &error)) {
            continue;
        }
        if (error.code == ERROR_DEVICE) {
            *fatal = error;
            return false;
        }
        state_store_fail_job(scheduler->store, choice->job, &error);
    }
    if (scheduler->speculation) {
        speculation_learn(scheduler->speculation, &scheduler->report.stats);
    }
    return true;
}

static bool run_step(Scheduler *scheduler, Error *fatal) {
    StepPlan *plan = &scheduler->plan;
    if (scheduler->speculation &&
        !speculation_extend(scheduler->speculation, plan, scheduler->sampler, fatal)) {
        return false;
    }
    Error error;
    if (generate_step(scheduler->store->model, plan->spans, plan->choices, plan->span_count,
                      &error)) {
        return read_rows(scheduler, fatal);
    }
    if (error.code == ERROR_DEVICE) {
        *fatal = error;
        return false;
    }
    for (size_t i = 0; i < plan->span_count; i++) {
        state_store_fail_job(scheduler->store, plan->choices[i]->job, &error);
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
    Encoder *encoder = &scheduler->encoder;
    if (scheduler->plan.span_count == 0 && encoder->chosen) {
        return encoder_take_turn(encoder, scheduler->store, 0, error);
    }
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
    return encoder_take_turn(encoder, scheduler->store, scheduler->step_seconds, error);
}

void scheduler_add(Scheduler *scheduler, Job *job) {
    // Not sooner, because a scheduler is made before its model takes its memory.
    if (scheduler->queue.count + scheduler->running.count == 0) {
        allotment_choose_headroom(&scheduler->allotment);
    }
    job_list_append(&scheduler->queue, job);
    scheduler->report.received++;
    scheduler->review_time = 0;
}

void scheduler_fail_all(Scheduler *scheduler, const Error *failure) {
    for (Job *job; (job = scheduler->queue.oldest);) {
        dequeue(scheduler, job);
        job_list_append(&scheduler->running, job);
    }
    for (Job *job = scheduler->running.oldest; job; job = job->newer) {
        state_store_fail_job(scheduler->store, job, failure);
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
        .allotment = {.store = store,
                      .running = &scheduler->running,
                      .patience = options->patience > 0 ? options->patience : ENGINE_PATIENCE},
    };
    if (options->drafter) {
        scheduler->speculation = speculation_create(store->budget, options, error);
    }
    if (!scheduler->sampler || (options->drafter && !scheduler->speculation) ||
        !step_plan_init(&scheduler->plan, store->budget, info, error)) {
        scheduler_free(scheduler);
        return NULL;
    }
    return scheduler;
}

void scheduler_free(Scheduler *scheduler) {
    if (scheduler) {
        sampler_free(scheduler->sampler);
        speculation_free(scheduler->speculation);
        step_plan_free(&scheduler->plan);
        budget_free(scheduler);
    }
}
