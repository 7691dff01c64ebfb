#include "checkpoint/tensor_reader.h"

#include <errno.h>

#include "base/direct_file.h"

// Disks reach their rate with about four large reads under way, and most parcels have two small
// parts beside the large one. A small staging gets fewer threads.
#define MAX_THREADS 8
#define STAGING_A_THREAD (256 * KIB)
#define STACK_SIZE (128 * KIB)
#define MAX_PARCELS 128
#define MAX_FILES 512

typedef struct {
    TensorRange range;
    uint8_t *blocks; // In the staging: the aligned blocks of the file that cover the range.
} Read;

typedef struct {
    Read reads[PARCEL_PARTS];
    size_t unread; // Of its parts.
    size_t start;  // In the staging, counting on through every lap.
} Entry;

struct TensorReader {
    Budget *budget;
    void *memory;
    uint8_t *staging; // Aligned, within `memory`.
    size_t staging_size;
    size_t staging_end; // Of the newest parcel, counted like an entry's start.
    DirectFile files[MAX_FILES];
    size_t file_count;
    pthread_t threads[MAX_THREADS];
    size_t thread_count;
    size_t released; // Parcels.

    pthread_mutex_t lock; // Guards all that follows.
    pthread_cond_t has_work;
    pthread_cond_t has_arrived;
    Entry entries[MAX_PARCELS]; // A ring, from `released` up to `submitted`.
    size_t submitted;
    size_t parts_begun; // PARCEL_PARTS to a parcel.
    size_t reading;     // Threads.
    bool stopping;
    Error failure; // The first.
};

size_t parcel_staging(size_t size) {
    return size_round_up(size_add(size, 2 * DIRECT_ALIGNMENT * PARCEL_PARTS), DIRECT_ALIGNMENT);
}

// How far into a block of its file a range starts.
static size_t skew(const TensorRange *range) {
    return range->size ? (range->tensor->offset + range->offset) % DIRECT_ALIGNMENT : 0;
}

static size_t covering_size(const TensorRange *range) {
    return size_round_up(skew(range) + range->size, DIRECT_ALIGNMENT);
}

// The tensors of one file share their path's string.
static DirectFile *find_file(TensorReader *reader, const Tensor *tensor) {
    for (size_t i = 0; i < reader->file_count; i++) {
        if (reader->files[i].path == tensor->path) {
            return &reader->files[i];
        }
    }
    return NULL;
}

static bool perform(TensorReader *reader, const Read *read, Error *error) {
    const TensorRange *range = &read->range;
    const Tensor *tensor = range->tensor;
    if (size_add(range->offset, range->size) > tensor->size) {
        return error_set(error, ERROR_INVALID, "%s: %s has only %zu bytes", tensor->path,
                         tensor->name, tensor->size);
    }
    size_t count;
    if (!direct_file_read(find_file(reader, tensor), tensor->offset + range->offset - skew(range),
                          covering_size(range), read->blocks, &count, error)) {
        return false;
    }
    return count >= skew(range) + range->size ||
           error_set(error, ERROR_IO, "%s: the file now ends inside %s", tensor->path,
                     tensor->name);
}

static Entry *entry_at(TensorReader *reader, size_t parcel) {
    return &reader->entries[parcel % MAX_PARCELS];
}

// Called with the lock, which it gives up while it reads.
static void read_next_part(TensorReader *reader) {
    size_t part = reader->parts_begun++;
    Entry *entry = entry_at(reader, part / PARCEL_PARTS);
    const Read *read = &entry->reads[part % PARCEL_PARTS];
    if (read->range.size > 0 && reader->failure.code == ERROR_NONE) {
        reader->reading++;
        pthread_mutex_unlock(&reader->lock);
        Error error;
        bool ok = perform(reader, read, &error);
        pthread_mutex_lock(&reader->lock);
        reader->reading--;
        if (!ok && reader->failure.code == ERROR_NONE) {
            reader->failure = error;
        }
    }
    if (--entry->unread == 0 || reader->reading == 0) {
        pthread_cond_signal(&reader->has_arrived);
    }
}

static void *work(void *argument) {
    TensorReader *reader = argument;
    pthread_mutex_lock(&reader->lock);
    while (!reader->stopping) {
        if (reader->parts_begun < reader->submitted * PARCEL_PARTS) {
            read_next_part(reader);
        } else {
            pthread_cond_wait(&reader->has_work, &reader->lock);
        }
    }
    pthread_mutex_unlock(&reader->lock);
    return NULL;
}

static size_t threads_for(size_t staging) {
    return size_max(1, size_min(MAX_THREADS, staging / STAGING_A_THREAD));
}

size_t tensor_reader_cost(size_t staging) {
    return size_add(budget_cost(size_add(staging, DIRECT_ALIGNMENT)),
                    budget_cost(sizeof(TensorReader)) + threads_for(staging) * STACK_SIZE);
}

TensorReader *tensor_reader_create(Budget *budget, size_t staging, Error *error) {
    TensorReader *reader = budget_alloc(budget, sizeof *reader, error);
    void *memory = reader ? budget_alloc(budget, size_add(staging, DIRECT_ALIGNMENT), error) : NULL;
    if (!memory || !budget_charge(budget, threads_for(staging) * STACK_SIZE, error)) {
        budget_free(memory);
        budget_free(reader);
        return NULL;
    }
    reader->budget = budget;
    reader->memory = memory;
    reader->staging = (uint8_t *)memory + -(uintptr_t)memory % DIRECT_ALIGNMENT;
    reader->staging_size = staging - staging % DIRECT_ALIGNMENT;
    pthread_mutex_init(&reader->lock, NULL);
    pthread_cond_init(&reader->has_work, NULL);
    pthread_cond_init(&reader->has_arrived, NULL);
    return reader;
}

void tensor_reader_free(TensorReader *reader) {
    if (!reader) {
        return;
    }
    pthread_mutex_lock(&reader->lock);
    reader->stopping = true;
    pthread_mutex_unlock(&reader->lock);
    pthread_cond_broadcast(&reader->has_work);
    for (size_t i = 0; i < reader->thread_count; i++) {
        pthread_join(reader->threads[i], NULL);
    }
    for (size_t i = 0; i < reader->file_count; i++) {
        direct_file_close(&reader->files[i]);
    }
    pthread_cond_destroy(&reader->has_arrived);
    pthread_cond_destroy(&reader->has_work);
    pthread_mutex_destroy(&reader->lock);
    budget_refund(reader->budget, threads_for(reader->staging_size) * STACK_SIZE);
    budget_free(reader->memory);
    budget_free(reader);
}

bool tensor_reader_add_file(TensorReader *reader, const Tensor *tensor, Error *error) {
    if (!tensor || find_file(reader, tensor)) {
        return true;
    }
    if (reader->file_count == MAX_FILES) {
        return error_set(error, ERROR_UNSUPPORTED, "%s: a checkpoint may have at most %d shards",
                         tensor->path, MAX_FILES);
    }
    DirectFile *file = &reader->files[reader->file_count];
    if (!direct_file_open(file, tensor->path, error)) {
        return false;
    }
    reader->file_count++;
    // The tensor's place is known only for the file whose header was read.
    struct stat parsed;
    if (fstat(tensor->descriptor, &parsed) != 0 || parsed.st_dev != file->verified.st_dev ||
        parsed.st_ino != file->verified.st_ino) {
        return error_set(error, ERROR_IO, "%s: the file was replaced while in use", tensor->path);
    }
    return true;
}

bool tensor_reader_start(TensorReader *reader, Error *error) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    int failure = 0;
    while (!failure && reader->thread_count < threads_for(reader->staging_size)) {
        failure = pthread_create(&reader->threads[reader->thread_count], &attributes, work, reader);
        reader->thread_count += !failure;
    }
    pthread_attr_destroy(&attributes);
    errno = failure;
    return !failure || error_from_errno(error, "cannot start the threads that read weights");
}

bool tensor_reader_is_direct(const TensorReader *reader) {
    bool is_direct = true;
    for (size_t i = 0; i < reader->file_count; i++) {
        is_direct &= reader->files[i].is_direct;
    }
    return is_direct;
}

// A parcel never straddles the end of the ring.
static bool find_room(TensorReader *reader, size_t size, size_t *start) {
    size_t waiting = reader->submitted - reader->released;
    if (waiting == 0) {
        *start = 0;
        return true;
    }
    size_t lap = reader->staging_size;
    size_t end = reader->staging_end;
    *start = end % lap + size > lap ? size_round_up(end, lap) : end;
    return waiting < MAX_PARCELS &&
           *start + size - entry_at(reader, reader->released)->start <= lap;
}

bool tensor_reader_submit(TensorReader *reader, const Parcel *parcel) {
    size_t size = 0;
    for (size_t i = 0; i < PARCEL_PARTS; i++) {
        size += covering_size(&parcel->parts[i]);
    }
    Entry entry = {.unread = PARCEL_PARTS};
    if (!find_room(reader, size, &entry.start)) {
        return false;
    }
    reader->staging_end = entry.start + size;
    uint8_t *blocks = reader->staging + entry.start % reader->staging_size;
    for (size_t i = 0; i < PARCEL_PARTS; i++) {
        entry.reads[i] = (Read){parcel->parts[i], blocks};
        blocks += covering_size(&parcel->parts[i]);
    }
    pthread_mutex_lock(&reader->lock);
    *entry_at(reader, reader->submitted++) = entry;
    pthread_mutex_unlock(&reader->lock);
    for (size_t i = 0; i < PARCEL_PARTS; i++) {
        pthread_cond_signal(&reader->has_work);
    }
    return true;
}

size_t tensor_reader_arrived(TensorReader *reader) {
    pthread_mutex_lock(&reader->lock);
    size_t parcel = reader->released;
    while (parcel < reader->submitted && entry_at(reader, parcel)->unread == 0) {
        parcel++;
    }
    pthread_mutex_unlock(&reader->lock);
    return parcel - reader->released;
}

bool tensor_reader_wait(TensorReader *reader, const void *parts[PARCEL_PARTS], Error *error) {
    const Entry *entry = entry_at(reader, reader->released);
    pthread_mutex_lock(&reader->lock);
    while (entry->unread > 0) {
        pthread_cond_wait(&reader->has_arrived, &reader->lock);
    }
    bool ok = reader->failure.code == ERROR_NONE;
    if (!ok) {
        *error = reader->failure;
    }
    pthread_mutex_unlock(&reader->lock);
    for (size_t i = 0; i < PARCEL_PARTS; i++) {
        parts[i] = entry->reads[i].blocks + skew(&entry->reads[i].range);
    }
    return ok;
}

void tensor_reader_release(TensorReader *reader) {
    reader->released++;
}

void tensor_reader_cancel(TensorReader *reader) {
    pthread_mutex_lock(&reader->lock);
    reader->released = reader->submitted;
    reader->parts_begun = reader->submitted * PARCEL_PARTS;
    while (reader->reading > 0) {
        pthread_cond_wait(&reader->has_arrived, &reader->lock);
    }
    reader->failure.code = ERROR_NONE;
    pthread_mutex_unlock(&reader->lock);
}
