#include "engine/followers.h"

#include "base/checked.h"

// How much of its prompt the job has read, or SIZE_MAX if it is paused or over.
static size_t progress_of(const Job *job) {
    const Choice *reader = &job->choices[0];
    return reader->sequence ? sequence_length(reader->sequence) : SIZE_MAX;
}

void leaders_offer(Leaders *leaders, Job *job) {
    if (progress_of(job) < job->request.prompt_length && leaders->count < COUNT_OF(leaders->jobs)) {
        leaders->jobs[leaders->count++] = job;
    }
}

// The length of the common prefix, or 0 if that adds little to what the follower knows of.
static size_t common_length(const Job *follower, const Job *leader) {
    const int32_t *ours = follower->media.keys;
    const int32_t *theirs = leader->media.keys;
    size_t end = size_min(follower->choices[0].next_output, leader->request.prompt_length);
    size_t least = follower->compared + SNAPSHOT_LEAST_GAIN;
    if (follower->coding != leader->coding || least > end ||
        tokens_agree_until(ours, theirs, follower->compared, least) < least) {
        return 0;
    }
    size_t length = tokens_agree_until(ours, theirs, 0, end);
    return length >= least ? length : 0;
}

static void look_up(Job *job, StateStore *store) {
    // What is only on disk is still worth waiting for: it is then read once, and its pages shared.
    job->compared = state_store_peek(store, job);
    size_t on_disk = job->is_looked_up ? job->cached_guess : state_store_peek_disk(store, job);
    job->cached_guess = size_max(job->compared, on_disk);
    job->is_looked_up = true;
}

static void follow(Job *job, Job *leader, size_t common, StateStore *store) {
    size_t progress = progress_of(leader);
    if (progress >= common) {
        look_up(job, store);
    } else {
        job->awaited =
            store->rewinds ? common : snapshots_share(&leader->snapshots, progress, common);
        job->leader = job->awaited > 0 ? leader : NULL;
    }
    if (job->leader) {
        job_retain(leader);
    }
    job->compared = size_max(job->compared, common);
}

bool follower_must_wait(Job *job, const Leaders *leaders, StateStore *store) {
    if (job->leader && progress_of(job->leader) < job->awaited) {
        return true;
    }
    // If its leader gave up, it may find another.
    if (job->leader || !job->is_looked_up) {
        follower_stop_waiting(job);
        look_up(job, store);
    }
    for (size_t i = 0; store->memory && i < leaders->count && !job->leader; i++) {
        size_t common = common_length(job, leaders->jobs[i]);
        if (common > 0) {
            follow(job, leaders->jobs[i], common, store);
        }
    }
    return job->leader != NULL;
}

void follower_stop_waiting(Job *job) {
    if (job->leader) {
        job_release(job->leader);
        job->leader = NULL;
    }
}
