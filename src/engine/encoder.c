#include "engine/encoder.h"

#include <math.h>

#include "base/system.h"
#include "engine/pace.h"

// With the piece that overruns it, streams wait about as long as they do beside a prefill.
#define SHORTEST_TURN (PACE_SECONDS / 2)

static bool has_begun(const Encoder *encoder, const Choice *choice) {
    return choice->embeddings.ticket != 0 && choice->embeddings.ticket == encoder->ticket;
}

bool encoder_offer(Encoder *encoder, Choice *choice) {
    if (!embeddings_are_awaited(&choice->embeddings)) {
        return false;
    }
    if (!encoder->chosen || has_begun(encoder, choice)) {
        encoder->chosen = choice;
    }
    return true;
}

static bool begin(Encoder *encoder, StateStore *store, Embeddings *embeddings, Error *error) {
    MediaItem *item = &embeddings->media->item;
    embeddings->ticket = ++encoder->ticket;
    while (
        !media_load(store->budget, item, error) ||
        !model_start_encoding(store->model, item, embeddings->values, &embeddings->work, error)) {
        if (!state_store_evict_after(store, error)) {
            return false;
        }
    }
    return true;
}

static bool advance(Model *model, Choice *choice, double deadline, Error *error) {
    TowerWork *work = &choice->embeddings.work;
    bool ok;
    do {
        ok = model_advance_encoding(model, work, error);
    } while (ok && !tower_work_is_done(work) && system_seconds() < deadline &&
             atomic_load(&choice->job->open_choices) > 0);
    return ok;
}

bool encoder_take_turn(Encoder *encoder, StateStore *store, double step_seconds, Error *fatal) {
    Choice *choice = encoder->chosen;
    if (!choice || !embeddings_are_awaited(&choice->embeddings)) {
        return true;
    }
    Embeddings *embeddings = &choice->embeddings;
    double deadline = system_seconds() + fmax(step_seconds, SHORTEST_TURN);
    if (!(has_begun(encoder, choice) || begin(encoder, store, embeddings, fatal)) ||
        !advance(store->model, choice, deadline, fatal)) {
        state_store_fail_job(store, choice->job, fatal);
        return fatal->code != ERROR_DEVICE;
    }
    if (tower_work_is_done(&embeddings->work)) {
        embeddings->is_ready = true;
        media_unload(&embeddings->media->item);
        encoder->encodes++;
    }
    return true;
}
