#include "engine/allotment.h"

#include "base/checked.h"

#define HEADROOM_SHARE 8
#define HEADROOM_MOST (64 * MIB)

// Nothing tells of memory that a request gave back. Asking in vain can take milliseconds, so it is
// rare while others are running.
#define IDLE_RETRY_SECONDS 0.05
#define RETRY_SECONDS 1.0

void allotment_choose_headroom(Allotment *allotment) {
    const StateStore *store = allotment->store;
    size_t held = model_host_state_size(store->model) + state_store_overhead(store);
    size_t room = size_add(budget_left(store->budget), held);
    allotment->headroom = size_min(room / HEADROOM_SHARE, HEADROOM_MOST);
}

void allotment_begin_round(Allotment *allotment, double now) {
    allotment->now = now;
    allotment->may_retry = now >= allotment->retry_time;
    allotment->supplied = 0;
}

void allotment_note_release(Allotment *allotment) {
    allotment->retry_time = 0;
    allotment->starved_since = 0;
}

// False if no choice newer than `needy`, which is running, holds memory.
static bool pause_newest(Allotment *allotment, const Choice *needy) {
    for (Job *job = allotment->running->newest;; job = job->older) {
        for (size_t i = job->request.choices; i-- > 0;) {
            Choice *choice = &job->choices[i];
            if (choice == needy) {
                return false;
            }
            if (choice->sequence) {
                state_store_take_back(allotment->store, choice);
                allotment->pauses++;
                return true;
            }
        }
    }
}

// A job that has not begun can wait for the disk cache to finish with its pages.
static bool take_from_others(Allotment *allotment, const Choice *needy) {
    DiskCache *disk = allotment->store->disk;
    return job_has_begun(needy->job) &&
           ((disk && disk_cache_give_up_write(disk)) || pause_newest(allotment, needy));
}

// The plan has room for any one sequence, so what the oldest lacks is held by clients. Those who
// were not admitted must give it up, and the others' will most likely come back.
static void starve(Allotment *allotment, Choice *choice, Error *error) {
    DiskCache *disk = allotment->store->disk;
    if (allotment->starved_since != 0) {
        budget_shed(allotment->store->budget);
    }
    if (allotment->starved_since == 0 || (disk && disk_cache_activity(disk) != DISK_IDLE)) {
        allotment->starved_since = allotment->now;
    } else if (allotment->now - allotment->starved_since > allotment->patience) {
        error_format_prefix(error, "a sequence of %zu tokens does not fit", choice_length(choice));
        state_store_fail_job(allotment->store, choice->job, error);
        allotment->starved_since = 0;
    }
}

static void refuse(Allotment *allotment, Choice *choice, bool had_sequence, Error *error) {
    if (had_sequence && !choice->loading) {
        sequence_truncate(choice->sequence, sequence_length(choice->sequence));
        constraint_shrink(choice->constraint);
    } else {
        state_store_take_back(allotment->store, choice);
    }
    choice->was_refused = true;
    bool is_oldest = allotment->supplied == 0;
    allotment->retry_time = allotment->now + (is_oldest ? IDLE_RETRY_SECONDS : RETRY_SECONDS);
    if (is_oldest) {
        starve(allotment, choice, error);
    }
}

bool allotment_ask(Allotment *allotment, Choice *choice) {
    if (choice->was_refused && !allotment->may_retry) {
        return false;
    }
    bool had_sequence = choice->sequence != NULL;
    size_t headroom = allotment->supplied == 0 ? 0 : allotment->headroom;
    Error error;
    while (!state_store_supply(allotment->store, choice, headroom, &error)) {
        if (!take_from_others(allotment, choice)) {
            refuse(allotment, choice, had_sequence, &error);
            return false;
        }
    }
    choice->was_refused = false;
    if (allotment->supplied++ == 0) {
        allotment->starved_since = 0;
    }
    return true;
}
