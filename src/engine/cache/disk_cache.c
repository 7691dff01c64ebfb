#include "engine/cache/disk_cache.h"

#include <signal.h>

#include "base/checked.h"
#include "engine/cache/disk_layout.h"
#include "engine/thread.h"

// The engine's thread copies at most this at a time, in about a millisecond.
#define BUFFER_SIZE (2 * MIB)
#define MOST_WRITES 256

struct DiskTask {
    DiskCache *cache;
    DiskSequence parts;
    bool is_read;
    size_t known_pages;

    // The disk thread's.
    bool has_begun;
    DiskProgress progress;

    // Under the lock.
    DiskTask *next;
    Sequence *sequence; // NULL once the task is given up.
    bool is_done;
    bool has_failed;

    int32_t tokens[];
};

struct DiskCache {
    Budget *budget;
    Model *model;
    Doorbell *bell;
    Log log;
    DiskLayout layout;
    Thread thread;
    bool has_warned; // Of a write that failed, since the last one that did not.

    pthread_mutex_t lock; // Guards what follows.
    pthread_cond_t changed;
    DiskTask *tasks; // Oldest first. Only the engine's thread adds and removes them.
    size_t write_count;
    DiskTask *asking; // For `piece`, until the engine has moved it.
    SavedPiece piece;
    bool is_stopping;
};

// The disk's thread

static bool ask_engine(void *context, SavedPiece piece) {
    DiskTask *task = context;
    DiskCache *cache = task->cache;
    pthread_mutex_lock(&cache->lock);
    cache->asking = task;
    cache->piece = piece;
    doorbell_ring(cache->bell);
    while (cache->asking && !cache->is_stopping) {
        pthread_cond_wait(&cache->changed, &cache->lock);
    }
    bool is_moved = !cache->asking && task->sequence;
    pthread_mutex_unlock(&cache->lock);
    return is_moved;
}

static bool run_read(DiskCache *cache, DiskTask *task) {
    Error error;
    bool ok = disk_layout_read(&cache->layout, &task->parts, task->known_pages, &error);
    if (!ok && error.code != ERROR_CANCELLED && error.code != ERROR_NOT_FOUND) {
        log_printf(&cache->log, LOG_WARNING, "the disk cache drops a file: %s", error.message);
    }
    return ok;
}

static bool write_one_file(DiskCache *cache, DiskTask *task) {
    if (!task->has_begun) {
        task->has_begun = true;
        task->progress = disk_layout_begin_write(&cache->layout, &task->parts);
        return true;
    }
    Error error;
    if (disk_layout_write_next(&cache->layout, &task->parts, &task->progress, &error)) {
        cache->has_warned &= !task->progress.is_done;
        return true;
    }
    if (error.code != ERROR_CANCELLED && !cache->has_warned) {
        log_printf(&cache->log, LOG_WARNING, "the disk cache is not growing: %s", error.message);
        cache->has_warned = true;
    }
    return false;
}

// A request waits for a read, and nobody for a write.
static DiskTask *most_urgent(const DiskCache *cache) {
    DiskTask *chosen = NULL;
    for (DiskTask *task = cache->tasks; task; task = task->next) {
        if (!task->is_done && (!chosen || (task->is_read && !chosen->is_read))) {
            chosen = task;
        }
    }
    return chosen;
}

// Passing a limit on file size must be an error like a full disk, not the end of the process.
static void block_file_size_signal(void) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
}

static void *run(void *argument) {
    DiskCache *cache = argument;
    block_file_size_signal();
    pthread_mutex_lock(&cache->lock);
    while (!cache->is_stopping) {
        DiskTask *task = most_urgent(cache);
        if (!task) {
            pthread_cond_wait(&cache->changed, &cache->lock);
            continue;
        }
        bool is_wanted = task->sequence != NULL;
        pthread_mutex_unlock(&cache->lock);
        bool ok =
            is_wanted && (task->is_read ? run_read(cache, task) : write_one_file(cache, task));
        pthread_mutex_lock(&cache->lock);
        task->has_failed = !ok;
        task->is_done = !ok || task->is_read || task->progress.is_done;
        if (task->is_done) {
            doorbell_ring(cache->bell);
        }
    }
    pthread_mutex_unlock(&cache->lock);
    return NULL;
}

// The engine's thread

DiskCache *disk_cache_create(Budget *budget, Model *model, uint64_t limit, Doorbell *bell,
                             Error *error) {
    DiskCache *cache = budget_alloc(budget, sizeof *cache, error);
    if (!cache) {
        return NULL;
    }
    cache->budget = budget;
    cache->model = model;
    cache->bell = bell;
    cache->layout = (DiskLayout){.model = model,
                                 .folder = disk_folder_create(budget, limit, error),
                                 .buffer = budget_alloc(budget, BUFFER_SIZE, error),
                                 .buffer_size = BUFFER_SIZE};
    pthread_mutex_init(&cache->lock, NULL);
    pthread_cond_init(&cache->changed, NULL);
    if (!cache->layout.folder || !cache->layout.buffer ||
        !thread_prepare(&cache->thread, budget, error)) {
        disk_cache_free(cache);
        return NULL;
    }
    return cache;
}

// Only if a job can have the coding.
static bool identify(DiskCache *cache, KvCoding coding, Error *error) {
    static const uint32_t version = DISK_FILE_VERSION;
    const ModelInfo *info = model_info(cache->model);
    bool is_used = coding == info->kv_coding || coding == KV_K8V8 || coding == KV_K4V4;
    if (!is_used || info->coded_contexts[coding] == 0) {
        return true;
    }
    Digest identity;
    if (!saved_identity(cache->model, coding, &identity, error)) {
        return false;
    }
    cache->layout.identities[coding] = digest_extend(identity, &version, sizeof version);
    return true;
}

bool disk_cache_open(DiskCache *cache, const char *folder, const Log *log, Error *error) {
    if (!disk_folder_open(cache->layout.folder, folder, error)) {
        return false;
    }
    for (KvCoding coding = 0; coding < KV_CODINGS; coding++) {
        if (!identify(cache, coding, error)) {
            return false;
        }
    }
    cache->log = *log;
    return thread_start(&cache->thread, run, cache, error);
}

static void free_task(DiskTask *task) {
    sequence_free(task->sequence);
    budget_free(task);
}

void disk_cache_free(DiskCache *cache) {
    if (!cache) {
        return;
    }
    pthread_mutex_lock(&cache->lock);
    cache->is_stopping = true;
    pthread_cond_signal(&cache->changed);
    pthread_mutex_unlock(&cache->lock);
    thread_end(&cache->thread);
    for (DiskTask *task = cache->tasks, *next; task; task = next) {
        next = task->next;
        free_task(task);
    }
    disk_folder_free(cache->layout.folder);
    budget_free(cache->layout.buffer);
    pthread_cond_destroy(&cache->changed);
    pthread_mutex_destroy(&cache->lock);
    budget_free(cache);
}

// A read stays until its job has taken the sequence.
static void free_finished(DiskCache *cache) {
    for (DiskTask **link = &cache->tasks; *link;) {
        DiskTask *task = *link;
        if (task->is_done && !(task->is_read && task->sequence)) {
            *link = task->next;
            cache->write_count -= !task->is_read;
            free_task(task);
        } else {
            link = &task->next;
        }
    }
}

bool disk_cache_serve(DiskCache *cache, Error *error) {
    pthread_mutex_lock(&cache->lock);
    DiskTask *task = cache->asking;
    bool ok = true;
    if (task && task->sequence) {
        ok = task->is_read ? saved_copy_in(task->sequence, cache->piece, error)
                           : saved_copy_out(task->sequence, cache->piece, error);
    }
    if (task && ok) {
        cache->asking = NULL;
        pthread_cond_signal(&cache->changed);
    }
    free_finished(cache);
    pthread_mutex_unlock(&cache->lock);
    return ok;
}

DiskActivity disk_cache_activity(DiskCache *cache) {
    pthread_mutex_lock(&cache->lock);
    const DiskTask *task = most_urgent(cache);
    DiskActivity activity = DISK_IDLE;
    if (task) {
        activity = task->is_read ? DISK_READING : DISK_WRITING;
    }
    pthread_mutex_unlock(&cache->lock);
    return activity;
}

void disk_cache_usage(DiskCache *cache, size_t *files, uint64_t *bytes) {
    const DiskIndex *index = disk_folder_lock_index(cache->layout.folder);
    *files = index->count;
    *bytes = index->size;
    disk_folder_unlock_index(cache->layout.folder);
}

static DiskTask *create_task(DiskCache *cache, const int32_t *tokens, Sequence *sequence,
                             Error *error) {
    size_t length = sequence_length(sequence);
    DiskTask *task = budget_alloc(cache->budget, sizeof *task + length * sizeof *tokens, error);
    if (task) {
        memcpy(task->tokens, tokens, length * sizeof *tokens);
        task->cache = cache;
        task->parts =
            (DiskSequence){task->tokens, length, sequence_coding(sequence), ask_engine, task};
        task->sequence = sequence;
    }
    return task;
}

static void queue_task(DiskCache *cache, DiskTask *task) {
    pthread_mutex_lock(&cache->lock);
    DiskTask **link = &cache->tasks;
    while (*link) {
        link = &(*link)->next;
    }
    *link = task;
    cache->write_count += !task->is_read;
    pthread_cond_signal(&cache->changed);
    pthread_mutex_unlock(&cache->lock);
}

void disk_cache_save(DiskCache *cache, const int32_t *tokens, const Sequence *sequence) {
    if (sequence_length(sequence) < SAVED_PAGE_TOKENS || cache->write_count == MOST_WRITES) {
        return;
    }
    Error no_room;
    Sequence *fork = sequence_fork(sequence, &no_room);
    DiskTask *task = fork ? create_task(cache, tokens, fork, &no_room) : NULL;
    if (task) {
        queue_task(cache, task);
    } else {
        sequence_free(fork);
    }
}

bool disk_cache_give_up_write(DiskCache *cache) {
    pthread_mutex_lock(&cache->lock);
    DiskTask *task = cache->tasks;
    while (task && (task->is_read || !task->sequence)) {
        task = task->next;
    }
    if (task) {
        sequence_free(task->sequence);
        task->sequence = NULL;
    }
    pthread_mutex_unlock(&cache->lock);
    return task != NULL;
}

size_t disk_cache_find(DiskCache *cache, KvCoding coding, const int32_t *tokens, size_t count) {
    return disk_layout_find(&cache->layout, coding, tokens, count);
}

DiskTask *disk_cache_read(DiskCache *cache, const int32_t *tokens, Sequence *sequence, size_t known,
                          Error *error) {
    DiskTask *task = create_task(cache, tokens, sequence, error);
    if (task) {
        task->is_read = true;
        task->known_pages = known / SAVED_PAGE_TOKENS;
        queue_task(cache, task);
    }
    return task;
}

bool disk_cache_is_read(DiskCache *cache, const DiskTask *task) {
    pthread_mutex_lock(&cache->lock);
    bool is_done = task->is_done;
    pthread_mutex_unlock(&cache->lock);
    return is_done;
}

Sequence *disk_cache_end_read(DiskCache *cache, DiskTask *task) {
    pthread_mutex_lock(&cache->lock);
    Sequence *sequence = task->sequence;
    task->sequence = NULL;
    if (!task->is_done || task->has_failed) {
        sequence_free(sequence);
        sequence = NULL;
    }
    free_finished(cache);
    pthread_mutex_unlock(&cache->lock);
    return sequence;
}
