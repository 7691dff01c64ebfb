#include "engine/state_store.h"

#include "base/checked.h"
#include "models/saved_state.h"

#define LEAST_HEADROOM_SHARE 8

bool state_store_init(StateStore *store, Budget *budget, Model *model, const EngineOptions *options,
                      Doorbell *bell, Error *error) {
    *store = (StateStore){.budget = budget,
                          .model = model,
                          .rewinds = model_info(model)->rewinds,
                          .memory_limit = options->cache_memory ? options->cache_memory : SIZE_MAX};
    if (!options->no_memory_cache) {
        store->memory = prompt_cache_create(budget, store->rewinds, error);
        if (!store->memory) {
            return false;
        }
    }
    if (options->cache_folder) {
        uint64_t limit = options->cache_size ? options->cache_size : ENGINE_CACHE_SIZE;
        store->disk = disk_cache_create(budget, model, limit, bell, error);
    }
    return store->disk || !options->cache_folder;
}

void state_store_free(StateStore *store) {
    disk_cache_free(store->disk);
    prompt_cache_free(store->memory);
}

static bool evict(StateStore *store) {
    bool evicted = store->memory && prompt_cache_evict(store->memory);
    store->evictions += evicted;
    return evicted;
}

bool state_store_evict_after(StateStore *store, const Error *failure) {
    return failure->code == ERROR_MEMORY && evict(store);
}

bool state_store_free_up(StateStore *store, size_t size) {
    while (budget_left(store->budget) < size) {
        if (!evict(store)) {
            return false;
        }
    }
    return true;
}

void state_store_leave_headroom(StateStore *store, size_t size) {
    while (store->memory && prompt_cache_count(store->memory) > 1 &&
           budget_left(store->budget) < size) {
        evict(store);
    }
    state_store_free_up(store, size / LEAST_HEADROOM_SHARE);
}

size_t state_store_overhead(const StateStore *store) {
    return store->memory ? prompt_cache_overhead(store->memory) : 0;
}

static size_t cached_size(const StateStore *store, size_t running) {
    size_t pages = model_state_size(store->model);
    return pages - size_min(pages, running) + state_store_overhead(store);
}

size_t state_store_trim(StateStore *store, size_t running) {
    while (cached_size(store, running) > store->memory_limit && evict(store)) {
    }
    return cached_size(store, running);
}

// The keys of a choice's prompt and reply, in one array.
typedef struct {
    const int32_t *tokens; // NULL if there is no memory for it.
    int32_t *copy;         // To be freed.
} Transcript;

static Transcript transcribe(StateStore *store, const Choice *choice, size_t length) {
    const JobRequest *request = &choice->job->request;
    if (length <= request->prompt_length) {
        return (Transcript){.tokens = choice->job->media.keys};
    }
    Error error;
    int32_t *copy;
    while (!(copy = budget_alloc(store->budget, length * sizeof *copy, &error)) && evict(store)) {
    }
    if (copy) {
        memcpy(copy, choice->job->media.keys, request->prompt_length * sizeof *copy);
        memcpy(copy + request->prompt_length, choice->reply.bytes,
               (length - request->prompt_length) * sizeof *copy);
    }
    return (Transcript){copy, copy};
}

// A tail on disk is as large as a snapshot, so only those that a next request needs are written.
static bool belongs_on_disk(const StateStore *store, const Choice *choice, const Prefix *prefix) {
    if (!choice->has_advanced) {
        return false;
    }
    if (store->rewinds) {
        return prefix->length >= choice->job->request.prompt_length || !choice->sequence;
    }
    return prefix->is_shared || prefix->length == prefix->landmarks.opening ||
           prefix->length == prefix->landmarks.reply;
}

// Takes over `sequence`, which is or was the choice's.
static void keep(StateStore *store, const Choice *choice, Sequence *sequence, bool is_shared) {
    size_t length = sequence_length(sequence);
    Transcript transcript = transcribe(store, choice, length);
    Prefix prefix = {.tokens = transcript.tokens,
                     .length = length,
                     .landmarks = snapshots_landmarks(&choice->job->request),
                     .is_shared = is_shared};
    bool is_usable = prefix.tokens && length > 0;
    if (is_usable && store->disk && belongs_on_disk(store, choice, &prefix) &&
        sequence_can_be_saved(sequence)) {
        disk_cache_save(store->disk, prefix.tokens, sequence);
    }
    if (is_usable && store->memory) {
        prompt_cache_put(store->memory, &prefix, sequence);
    } else {
        sequence_free(sequence);
    }
    budget_free(transcript.copy);
}

static void take_snapshot(StateStore *store, Choice *choice, bool is_shared) {
    Error error;
    Sequence *fork;
    while (!(fork = sequence_fork(choice->sequence, &error)) &&
           state_store_evict_after(store, &error)) {
    }
    if (fork) {
        keep(store, choice, fork, is_shared);
    }
    choice->latest_snapshot = sequence_length(choice->sequence);
}

void state_store_note_rows(StateStore *store, Choice *choice, size_t count) {
    choice->has_advanced = true;
    if (!store->memory && !store->disk) {
        return;
    }
    const Job *job = choice->job;
    size_t length = sequence_length(choice->sequence);
    if (store->rewinds) {
        // It costs almost nothing, and lets other requests start from a prompt that is half read.
        if (length <= job->request.prompt_length) {
            take_snapshot(store, choice, false);
        }
        return;
    }
    SnapshotStop stop = snapshots_next(&job->snapshots, length - count);
    // A stop within an image that cannot be split moves to its end.
    if (stop.position <= length || length >= choice->latest_snapshot + SNAPSHOT_INTERVAL) {
        take_snapshot(store, choice, stop.position == length && stop.is_shared);
    }
}

static void end_loading(StateStore *store, Choice *choice) {
    if (choice->loading) {
        sequence_free(disk_cache_end_read(store->disk, choice->loading));
        choice->loading = NULL;
    }
}

void state_store_take_back(StateStore *store, Choice *choice) {
    constraint_shrink(choice->constraint);
    choice_forget_drafts(choice);
    end_loading(store, choice);
    embeddings_drop(&choice->embeddings);
    Sequence *sequence = choice->sequence;
    choice->sequence = NULL;
    if (sequence) {
        sequence_truncate(sequence, sequence_length(sequence));
        keep(store, choice, sequence, false);
    }
    choice->has_advanced = false;
}

void state_store_fail_job(StateStore *store, Job *job, const Error *failure) {
    for (Choice *choice = job->choices; choice < job->choices + job->request.choices; choice++) {
        end_loading(store, choice);
        choice_forget_drafts(choice);
        embeddings_drop(&choice->embeddings);
        sequence_free(choice->sequence);
        choice->sequence = NULL;
        choice_end(choice);
    }
    event_queue_fail(&job->events, failure);
}

static size_t resumable(const StateStore *store, const Job *job, size_t length) {
    return job_media_resumable(&job->request, model_info(store->model), length);
}

// A row that must give logits is computed, whatever is cached.
static CacheMatch find(StateStore *store, const Choice *choice, const int32_t *tokens) {
    const Job *job = choice->job;
    CacheMatch match = {0};
    for (size_t count = choice->next_output; store->memory && tokens;) {
        match = prompt_cache_find(store->memory, job->coding, tokens, count);
        count = resumable(store, job, match.length);
        if (count == match.length) {
            break;
        }
    }
    return match;
}

static size_t find_on_disk(StateStore *store, const Choice *choice, const int32_t *tokens) {
    const Job *job = choice->job;
    size_t count = choice->next_output;
    size_t length;
    do {
        length = disk_cache_find(store->disk, job->coding, tokens, count);
        count = resumable(store, job, length);
    } while (count < length);
    return length;
}

size_t state_store_peek(StateStore *store, const Job *job) {
    return find(store, &job->choices[0], job->media.keys).length;
}

size_t state_store_peek_disk(StateStore *store, const Job *job) {
    return store->disk ? find_on_disk(store, &job->choices[0], job->media.keys) : 0;
}

static bool start_from_memory(StateStore *store, Choice *choice, const int32_t *tokens,
                              Error *error) {
    CacheMatch match;
    do {
        match = find(store, choice, tokens);
        choice->sequence = match.sequence
                               ? sequence_fork(match.sequence, error)
                               : sequence_create_coded(store->model, choice->job->coding, error);
    } while (!choice->sequence && state_store_evict_after(store, error));
    if (choice->sequence) {
        sequence_truncate(choice->sequence, match.length);
        choice->known_tokens = match.shared;
    }
    return choice->sequence != NULL;
}

// Without the memory for it, the choice goes on as if the disk had nothing.
static void start_loading(StateStore *store, Choice *choice, const int32_t *tokens) {
    size_t known = sequence_length(choice->sequence);
    if (!store->disk || !tokens || choice->next_output < known + SAVED_PAGE_TOKENS) {
        return;
    }
    size_t length = find_on_disk(store, choice, tokens);
    if (length < known + SNAPSHOT_LEAST_GAIN) {
        return;
    }
    Error error;
    Sequence *sequence = NULL;
    do {
        sequence = sequence ? sequence : sequence_fork(choice->sequence, &error);
        if (sequence && sequence_skip_to(sequence, length, &error)) {
            choice->loading = disk_cache_read(store->disk, tokens, sequence, known, &error);
        }
    } while (!choice->loading && state_store_evict_after(store, &error));
    if (!choice->loading) {
        sequence_free(sequence);
    }
}

// False if the read failed. The file at fault is then gone, and the ones before it may still serve.
static bool finish_loading(StateStore *store, Choice *choice) {
    Sequence *loaded = disk_cache_end_read(store->disk, choice->loading);
    choice->loading = NULL;
    if (loaded) {
        sequence_free(choice->sequence);
        choice->sequence = loaded;
        store->disk_hits++;
        take_snapshot(store, choice, false);
    }
    return loaded != NULL;
}

static void plan_snapshots(const StateStore *store, Choice *choice) {
    Job *job = choice->job;
    choice->latest_snapshot = sequence_length(choice->sequence);
    if (!store->rewinds && (store->memory || store->disk)) {
        snapshots_plan(&job->snapshots, &job->request, choice->latest_snapshot,
                       size_min(choice->known_tokens, job->request.prompt_length - 1));
    }
}

static bool restore(StateStore *store, Choice *choice, Error *error) {
    if (!choice->loading || !finish_loading(store, choice)) {
        Transcript transcript = transcribe(store, choice, choice->next_output);
        if (choice->sequence || start_from_memory(store, choice, transcript.tokens, error)) {
            start_loading(store, choice, transcript.tokens);
        }
        budget_free(transcript.copy);
    }
    if (choice->sequence && !choice->loading) {
        plan_snapshots(store, choice);
    }
    return choice->sequence != NULL;
}

static bool reserve_embeddings(StateStore *store, Choice *choice, Error *error) {
    const Job *job = choice->job;
    size_t length = sequence_length(choice->sequence);
    return job->request.media_count == 0 ||
           embeddings_reserve(&choice->embeddings, store->budget, store->model, &job->request,
                              length, snapshots_next(&job->snapshots, length).position, error);
}

// All at once, so that a long prefill which cannot finish is never begun.
static bool reserve(StateStore *store, Choice *choice, Error *error) {
    size_t most_outputs = model_info(store->model)->max_outputs;
    while (!choice_reserve_output(choice, most_outputs, error) ||
           !sequence_reserve(choice->sequence, choice_unread(choice), error) ||
           !reserve_embeddings(store, choice, error)) {
        if (!state_store_evict_after(store, error)) {
            return false;
        }
    }
    return true;
}

bool state_store_supply(StateStore *store, Choice *choice, size_t headroom, Error *error) {
    if (choice->loading && !disk_cache_is_read(store->disk, choice->loading)) {
        return true;
    }
    if ((!choice->sequence || choice->loading) && !restore(store, choice, error)) {
        return false;
    }
    return (choice->loading || reserve(store, choice, error)) &&
           (state_store_free_up(store, headroom) ||
            error_set(error, ERROR_MEMORY, "out of memory: what is left is kept for requests"));
}
