#include "engine/snapshots.h"

#include "base/checked.h"

// The latest boundaries all get a stop. Before them, the gaps double.
#define RECENT_BOUNDARIES 8
// A boundary so soon after the start has the start's own snapshot.
#define LEAST_ADVANCE 4
// A long last message is often a document and a question, and the next one has another question.
#define QUESTION_LENGTH 128

Landmarks snapshots_landmarks(const JobRequest *request) {
    size_t count = request->boundary_count;
    return (Landmarks){
        .opening = count > 0 ? request->boundaries[0] : 0,
        .question = request->question_end,
        .reply = count > 0 ? request->boundaries[count - 1] : request->prompt_length - 1,
    };
}

// NULL if it is not after `start`, or there is no room. A stop that was passed makes room.
static SnapshotStop *add_stop(SnapshotPlan *plan, size_t start, size_t position) {
    if (position <= start) {
        return NULL;
    }
    SnapshotStop *place = NULL;
    for (SnapshotStop *stop = plan->stops; stop < plan->stops + plan->count; stop++) {
        if (stop->position == position) {
            return stop;
        }
        place = stop->position <= start ? stop : place;
    }
    if (!place && plan->count < COUNT_OF(plan->stops)) {
        place = &plan->stops[plan->count++];
    }
    if (place) {
        *place = (SnapshotStop){.position = position};
    }
    return place;
}

static void add_boundaries(SnapshotPlan *plan, const JobRequest *request, size_t start) {
    size_t end = request->prompt_length;
    size_t later = end;
    for (size_t back = 1; back <= request->boundary_count; back++) {
        size_t boundary = request->boundaries[request->boundary_count - back];
        if (boundary <= start + LEAST_ADVANCE) {
            return;
        }
        if (back <= RECENT_BOUNDARIES || later - boundary >= end - later) {
            add_stop(plan, start, boundary);
            later = boundary;
        }
    }
}

void snapshots_plan(SnapshotPlan *plan, const JobRequest *request, size_t start, size_t shared) {
    Landmarks landmarks = snapshots_landmarks(request);
    add_stop(plan, start, landmarks.reply);
    add_stop(plan, start, landmarks.question);
    add_stop(plan, start, landmarks.opening);
    add_boundaries(plan, request, start);
    size_t count = request->boundary_count;
    size_t last_message = size_max(start, count > 1 ? request->boundaries[count - 2] : 0);
    if (landmarks.reply >= last_message + SNAPSHOT_INTERVAL) {
        add_stop(plan, start, landmarks.reply - QUESTION_LENGTH);
    }
    // So is an image, which takes longer to read than any question.
    if (request->media_count > 0) {
        add_stop(plan, start, prompt_media_end(&request->media[request->media_count - 1]));
    }
    if (shared >= start + SNAPSHOT_LEAST_GAIN) {
        snapshots_share(plan, start, shared);
    }
}

size_t snapshots_share(SnapshotPlan *plan, size_t start, size_t position) {
    SnapshotStop *nearest = NULL;
    for (SnapshotStop *stop = plan->stops; stop < plan->stops + plan->count; stop++) {
        if (stop->position > (nearest ? nearest->position : start) && stop->position <= position) {
            nearest = stop;
        }
    }
    if (!nearest || position - nearest->position >= SNAPSHOT_LEAST_GAIN) {
        nearest = add_stop(plan, start, position);
    }
    if (!nearest) {
        return 0;
    }
    nearest->is_shared = true;
    return nearest->position;
}

SnapshotStop snapshots_next(const SnapshotPlan *plan, size_t position) {
    SnapshotStop next = {.position = SIZE_MAX};
    for (const SnapshotStop *stop = plan->stops; stop < plan->stops + plan->count; stop++) {
        if (stop->position > position && stop->position < next.position) {
            next = *stop;
        }
    }
    return next;
}
