// Older choices come first for memory. One that lacks it pauses newer ones, newest first; a paused
// choice is recomputed later, to the same bits. So the oldest always advances, or fails because it
// cannot fit even alone. They come first for rows too, but the shortest prefill may take half of a
// step, so that a short prompt does not wait for the whole of a long one.
#include "engine/scheduler.h"

#include "base/checked.h"
#include "base/system.h"
#include "engine/generate.h"

// Sequences that share the budget leave this much for requests and their replies.
#define HEADROOM_SHARE 8
#define HEADROOM_MOST (64 * MIB)

struct Scheduler {
    Budget *budget;
    Model *model;
    const ModelInfo *info;
    Sampler *sampler;
    size_t headroom;
    Job *oldest;
    Job *newest;
    size_t parallel;
    size_t queue_size;
    size_t begun; // Jobs in the list that have.

    pthread_mutex_t lock; // Guards the statistics.
    EngineStats stats;

    // The next step. Each array has room for max_rows.
    Choice **ready; // Those with memory for all their unread tokens, oldest first.
    size_t ready_count;
    Choice *shortest; // Of the ready ones that have a prompt to read, or NULL.
    Span *spans;
    Choice **span_choices;
    size_t span_count;
    size_t rows_left;
    size_t outputs_left;
};

static void remove_job(Scheduler *scheduler, Job *job) {
    *(job->older ? &job->older->newer : &scheduler->oldest) = job->newer;
    *(job->newer ? &job->newer->older : &scheduler->newest) = job->older;
    pthread_mutex_lock(&scheduler->lock);
    scheduler->stats.queued -= !job_has_begun(job);
    pthread_mutex_unlock(&scheduler->lock);
    scheduler->begun -= job_has_begun(job);
    job_release(job);
}

static void begin_job(Scheduler *scheduler, Job *job) {
    scheduler->begun++;
    pthread_mutex_lock(&scheduler->lock);
    scheduler->stats.queued--;
    scheduler->stats.active++;
    scheduler->stats.jobs_begun++;
    scheduler->stats.prompt_tokens += job->request.prompt_length;
    pthread_mutex_unlock(&scheduler->lock);
    atomic_store(&job->began, system_seconds());
}

static void count_jobs(Scheduler *scheduler) {
    size_t active = 0;
    for (Job *job = scheduler->oldest; job; job = job->newer) {
        bool holds_memory = false;
        for (size_t i = 0; i < job->request.choices; i++) {
            holds_memory |= job->choices[i].sequence != NULL;
        }
        active += holds_memory;
    }
    pthread_mutex_lock(&scheduler->lock);
    scheduler->stats.active = active;
    scheduler->stats.paused = scheduler->begun - active;
    pthread_mutex_unlock(&scheduler->lock);
}

// Ends the choices that nobody reads, and tells whether any is left.
static bool drop_closed_choices(Job *job) {
    bool abandoned = atomic_load(&job->open_choices) == 0;
    // Until the others are born, the first choice works for them too.
    bool shared = job->choices[job->request.choices - 1].state == CHOICE_UNBORN;
    bool any_left = false;
    for (size_t i = 0; i < job->request.choices; i++) {
        Choice *choice = &job->choices[i];
        if (abandoned || (!shared && atomic_load(&choice->closed))) {
            choice_end(choice);
        }
        any_left |= choice->state != CHOICE_ENDED;
    }
    return any_left;
}

static void retire_jobs(Scheduler *scheduler) {
    for (Job *job = scheduler->oldest, *newer; job; job = newer) {
        newer = job->newer;
        if (!drop_closed_choices(job)) {
            remove_job(scheduler, job);
        }
    }
}

// False if no choice newer than `needy` holds memory.
static bool pause_newest(Scheduler *scheduler, const Choice *needy) {
    for (Job *job = scheduler->newest;; job = job->older) {
        for (size_t i = job->request.choices; i-- > 0;) {
            Choice *choice = &job->choices[i];
            if (choice == needy) {
                return false;
            }
            if (choice->sequence) {
                choice_pause(choice);
                return true;
            }
        }
    }
}

// Takes memory for all the unread tokens at once, so that a long prefill which cannot finish is
// never begun. The oldest choice may use the headroom.
static bool reserve(Scheduler *scheduler, Choice *choice, Error *error) {
    bool is_new = !choice->sequence;
    if (is_new) {
        choice->sequence = sequence_create(scheduler->model, error);
    }
    if (!choice->sequence) {
        return false;
    }
    if (sequence_reserve(choice->sequence, choice_unread(choice), error) &&
        (scheduler->ready_count == 0 || budget_left(scheduler->budget) >= scheduler->headroom)) {
        return true;
    }
    if (is_new) {
        choice_pause(choice);
    } else {
        sequence_truncate(choice->sequence, sequence_length(choice->sequence));
    }
    return false;
}

// False if the choice must wait for older ones, or has failed.
static bool find_memory(Scheduler *scheduler, Choice *choice) {
    bool is_oldest = scheduler->ready_count == 0;
    if (!is_oldest && budget_left(scheduler->budget) < choice->refused_at) {
        return false; // Nothing was freed since it last asked.
    }
    Error error;
    while (!reserve(scheduler, choice, &error)) {
        if (pause_newest(scheduler, choice)) {
            continue;
        }
        choice->refused_at = size_add(budget_left(scheduler->budget), 1);
        if (is_oldest) {
            error_format_prefix(&error, "a sequence of %zu tokens does not fit",
                                choice_length(choice));
            job_fail(choice->job, &error);
        }
        return false;
    }
    choice->refused_at = 0;
    return true;
}

static bool is_shortest_prefill(const Scheduler *scheduler, const Choice *choice) {
    size_t unread = choice_unread(choice);
    return unread > 1 && (!scheduler->shortest || unread < choice_unread(scheduler->shortest));
}

// A choice that would get no rows takes no memory yet.
static bool must_queue(const Scheduler *scheduler, const Choice *choice, size_t rows_wanted) {
    return !choice->sequence && rows_wanted >= scheduler->info->max_rows &&
           choice_unread(choice) > 1 && !is_shortest_prefill(scheduler, choice);
}

// Stops at the first choice that must wait, so that small jobs cannot starve a large one.
static void gather_ready(Scheduler *scheduler) {
    size_t most = size_min(scheduler->info->max_rows, scheduler->info->max_outputs);
    size_t rows_wanted = 0;
    scheduler->ready_count = 0;
    scheduler->shortest = NULL;
    for (Job *job = scheduler->oldest; job; job = job->newer) {
        if (!job_has_begun(job) && scheduler->begun == scheduler->parallel) {
            continue;
        }
        for (size_t i = 0; i < job->request.choices; i++) {
            Choice *choice = &job->choices[i];
            if (choice->state != CHOICE_LIVE || must_queue(scheduler, choice, rows_wanted)) {
                continue;
            }
            if (scheduler->ready_count == most || !find_memory(scheduler, choice)) {
                return;
            }
            if (!job_has_begun(job)) {
                begin_job(scheduler, job);
            }
            scheduler->ready[scheduler->ready_count++] = choice;
            rows_wanted += choice_unread(choice);
            if (is_shortest_prefill(scheduler, choice)) {
                scheduler->shortest = choice;
            }
        }
    }
}

// Adds as many of the choice's unread tokens as the step has room for.
static void add_span(Scheduler *scheduler, Choice *choice) {
    const JobRequest *request = &choice->job->request;
    size_t start = sequence_length(choice->sequence);
    bool in_prompt = start < request->prompt_length;
    size_t end = in_prompt ? request->prompt_length : choice_length(choice);
    end = size_min(end, start + scheduler->rows_left);
    end = size_min(end, choice->next_output + scheduler->outputs_left);
    if (end == start) {
        return;
    }
    Span span = {
        .sequence = choice->sequence,
        .tokens = in_prompt ? request->prompt + start
                            : (int32_t *)choice->reply.bytes + (start - request->prompt_length),
        .count = end - start,
        .outputs = end - size_min(end, choice->next_output),
    };
    scheduler->rows_left -= span.count;
    scheduler->outputs_left -= span.outputs;
    scheduler->spans[scheduler->span_count] = span;
    scheduler->span_choices[scheduler->span_count++] = choice;
}

// Keeps rows for the shortest prefill while the older ones take theirs.
static void add_prefills(Scheduler *scheduler) {
    size_t kept = size_min(choice_unread(scheduler->shortest), scheduler->rows_left / 2);
    scheduler->rows_left -= kept;
    for (size_t i = 0; i < scheduler->ready_count; i++) {
        Choice *choice = scheduler->ready[i];
        scheduler->rows_left += choice == scheduler->shortest ? kept : 0;
        if (choice_unread(choice) > 1) {
            add_span(scheduler, choice);
        }
    }
}

// Decode rows go first, so that streams keep flowing while a long prompt is read.
static void plan_step(Scheduler *scheduler) {
    scheduler->span_count = 0;
    scheduler->rows_left = scheduler->info->max_rows;
    scheduler->outputs_left = scheduler->info->max_outputs;
    for (size_t i = 0; i < scheduler->ready_count; i++) {
        if (choice_unread(scheduler->ready[i]) == 1) {
            add_span(scheduler, scheduler->ready[i]);
        }
    }
    if (scheduler->shortest) {
        add_prefills(scheduler);
    }
}

static bool run_step(Scheduler *scheduler, Error *fatal) {
    Error error;
    size_t vocabulary = scheduler->info->vocabulary;
    float *logits = model_step(scheduler->model, scheduler->spans, scheduler->span_count, &error);
    if (!logits && error.code == ERROR_DEVICE) {
        *fatal = error;
        return false;
    }
    size_t row = 0;
    for (size_t i = 0; i < scheduler->span_count; i++) {
        Choice *choice = scheduler->span_choices[i];
        if (!logits) {
            job_fail(choice->job, &error);
            continue;
        }
        size_t done = sequence_length(choice->sequence);
        if (done <= choice->job->request.prompt_length && choice->reply.length == 0) {
            atomic_store(&choice->job->prompt_done, done);
        }
        for (size_t end = row + scheduler->spans[i].outputs; row < end; row++) {
            if (choice->state == CHOICE_LIVE &&
                !generate_from_row(choice, scheduler->sampler, logits + row * vocabulary,
                                   vocabulary, &error)) {
                job_fail(choice->job, &error);
            }
        }
    }
    return true;
}

bool scheduler_step(Scheduler *scheduler, Error *error) {
    retire_jobs(scheduler);
    gather_ready(scheduler);
    plan_step(scheduler);
    count_jobs(scheduler);
    return scheduler->span_count == 0 || run_step(scheduler, error);
}

bool scheduler_take_place(Scheduler *scheduler, Error *error) {
    pthread_mutex_lock(&scheduler->lock);
    EngineStats *stats = &scheduler->stats;
    bool has_room = stats->queued + stats->active + stats->paused <
                    size_add(scheduler->parallel, scheduler->queue_size);
    stats->queued += has_room;
    pthread_mutex_unlock(&scheduler->lock);
    return has_room ||
           error_set(error, ERROR_QUEUE_FULL,
                     "the queue is full: %zu requests are waiting; try again later, or raise "
                     "--queue-size",
                     scheduler->queue_size);
}

EngineStats scheduler_stats(Scheduler *scheduler) {
    pthread_mutex_lock(&scheduler->lock);
    EngineStats stats = scheduler->stats;
    pthread_mutex_unlock(&scheduler->lock);
    return stats;
}

void scheduler_add(Scheduler *scheduler, Job *job) {
    // Not sooner, because a scheduler is made before its model takes its memory.
    if (scheduler_is_idle(scheduler)) {
        scheduler->headroom =
            size_min(budget_left(scheduler->budget) / HEADROOM_SHARE, HEADROOM_MOST);
    }
    job->older = scheduler->newest;
    job->newer = NULL;
    *(job->older ? &job->older->newer : &scheduler->oldest) = job;
    scheduler->newest = job;
}

bool scheduler_is_idle(const Scheduler *scheduler) {
    return !scheduler->oldest;
}

void scheduler_fail_all(Scheduler *scheduler, const Error *failure) {
    for (Job *job = scheduler->oldest; job; job = job->newer) {
        job_fail(job, failure);
    }
    retire_jobs(scheduler);
    count_jobs(scheduler);
}

Scheduler *scheduler_create(Budget *budget, Model *model, const EngineOptions *options,
                            Error *error) {
    Scheduler *scheduler = budget_alloc(budget, sizeof *scheduler, error);
    if (!scheduler) {
        return NULL;
    }
    const ModelInfo *info = model_info(model);
    *scheduler = (Scheduler){
        .budget = budget,
        .model = model,
        .info = info,
        .parallel = options->parallel ? options->parallel : ENGINE_PARALLEL,
        .queue_size = options->queue_size ? options->queue_size : ENGINE_QUEUE_SIZE,
        .sampler = sampler_create(budget, info->vocabulary, error),
        .ready = budget_alloc(budget, size_mul(info->max_rows, sizeof(Choice *)), error),
        .spans = budget_alloc(budget, size_mul(info->max_rows, sizeof(Span)), error),
        .span_choices = budget_alloc(budget, size_mul(info->max_rows, sizeof(Choice *)), error),
    };
    pthread_mutex_init(&scheduler->lock, NULL);
    if (!scheduler->sampler || !scheduler->ready || !scheduler->spans || !scheduler->span_choices) {
        scheduler_free(scheduler);
        return NULL;
    }
    return scheduler;
}

void scheduler_free(Scheduler *scheduler) {
    if (scheduler) {
        sampler_free(scheduler->sampler);
        budget_free(scheduler->ready);
        budget_free(scheduler->spans);
        budget_free(scheduler->span_choices);
        pthread_mutex_destroy(&scheduler->lock);
        budget_free(scheduler);
    }
}
