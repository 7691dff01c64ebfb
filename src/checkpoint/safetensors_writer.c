#include "checkpoint/safetensors_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/file.h"
#include "base/json_writer.h"
#include "base/system.h"

#define FLUSH_INTERVAL (32 * MIB)

// The part of a tensor that is still to be written, counted from the end of the header.
typedef struct {
    size_t next;
    size_t end;
} Room;

struct SafetensorsWriter {
    Path path;
    Path temporary;
    int descriptor;
    bool finished;
    size_t data_start;
    size_t unflushed_size;
    size_t tensor_count;
    Room rooms[];
};

size_t tensor_declaration_size(const TensorDeclaration *tensor) {
    return tensor_encoding_size(tensor_encoding_of(tensor->type), tensor->shape, tensor->rank);
}

static bool write_at(const SafetensorsWriter *writer, size_t position, const char *bytes,
                     size_t size, Error *error) {
    for (size_t done = 0; done < size;) {
        ssize_t count =
            pwrite(writer->descriptor, bytes + done, size - done, (off_t)(position + done));
        if (count >= 0) {
            done += (size_t)count;
        } else if (errno != EINTR) {
            return error_from_errno(error, "cannot write %s", writer->path.text);
        }
    }
    return true;
}

static bool lay_out(SafetensorsWriter *writer, const SafetensorsContents *contents, Error *error) {
    size_t end = 0;
    for (size_t i = 0; i < contents->tensor_count; i++) {
        writer->rooms[i].next = end;
        end = size_add(end, tensor_declaration_size(&contents->tensors[i]));
        writer->rooms[i].end = end;
        if (end > INT64_MAX / 2) {
            return error_set(error, ERROR_INVALID, "%s: %s is too large for a file",
                             writer->path.text, contents->tensors[i].name);
        }
    }
    writer->tensor_count = contents->tensor_count;
    return true;
}

static void write_sizes(JsonWriter *json, const char *key, const size_t *sizes, size_t count) {
    json_begin_array(json, key);
    for (size_t i = 0; i < count; i++) {
        json_write_int(json, NULL, (int64_t)sizes[i]);
    }
    json_end_array(json);
}

static void describe(JsonWriter *json, const SafetensorsContents *contents, const Room *rooms) {
    json_begin_object(json, NULL);
    json_begin_object(json, "__metadata__");
    for (size_t i = 0; i < contents->metadata_count; i++) {
        json_write_text(json, contents->metadata[i].key, contents->metadata[i].value);
    }
    json_end_object(json);
    for (size_t i = 0; i < contents->tensor_count; i++) {
        const TensorDeclaration *tensor = &contents->tensors[i];
        json_begin_object(json, tensor->name);
        json_write_text(json, "dtype", tensor_encoding_of(tensor->type)->name);
        write_sizes(json, "shape", tensor->shape, tensor->rank);
        write_sizes(json, "data_offsets", (size_t[]){rooms[i].next, rooms[i].end}, 2);
        json_end_object(json);
    }
    json_end_object(json);
}

static bool write_header(SafetensorsWriter *writer, Budget *budget,
                         const SafetensorsContents *contents, Error *error) {
    Buffer header = {.budget = budget};
    describe(&(JsonWriter){.out = &header}, contents, writer->rooms);
    // Spaces align the data, which readers that map the file rely on.
    uint64_t length = size_round_up(header.length, sizeof length);
    buffer_printf(&header, "%*s", (int)(length - header.length), "");
    writer->data_start = sizeof length + length;
    bool ok = buffer_check(&header, error) &&
              write_at(writer, 0, (const char *)&length, sizeof length, error) &&
              write_at(writer, sizeof length, header.bytes, header.length, error);
    buffer_free(&header);
    return ok;
}

static bool open_temporary(SafetensorsWriter *writer, Error *error) {
    const char *path = writer->path.text;
    // The rename at the end would replace a device, and would fail on a folder.
    if (access(path, F_OK) == 0 && !path_is_file(path)) {
        return error_set(error, ERROR_INVALID, "cannot write %s: it is not a regular file", path);
    }
    if (!path_format(&writer->temporary, error, "%s.%08" PRIx32 ".partial", path,
                     (uint32_t)system_entropy())) {
        return false;
    }
    writer->descriptor =
        open(writer->temporary.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return writer->descriptor >= 0 || error_from_errno(error, "cannot write %s", path);
}

SafetensorsWriter *safetensors_writer_create(Budget *budget, const char *path,
                                             const SafetensorsContents *contents, Error *error) {
    size_t rooms_size = size_mul(contents->tensor_count, sizeof(Room));
    SafetensorsWriter *writer = budget_alloc(budget, size_add(sizeof *writer, rooms_size), error);
    if (!writer) {
        return NULL;
    }
    writer->descriptor = -1;
    if (!path_format(&writer->path, error, "%s", path) || !lay_out(writer, contents, error) ||
        !open_temporary(writer, error) || !write_header(writer, budget, contents, error)) {
        safetensors_writer_free(writer);
        return NULL;
    }
    return writer;
}

// Waits for the last batch to reach the disk, drops it from the page cache and starts the next, so
// that a large file displaces nothing and the disk stays busy.
static bool flush_behind(SafetensorsWriter *writer, Error *error) {
    writer->unflushed_size = 0;
    unsigned steps = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE;
    // A failed write is reported only once. Other errors mean that the call is not supported.
    if (sync_file_range(writer->descriptor, 0, 0, steps) != 0 &&
        (errno == EIO || errno == ENOSPC || errno == EDQUOT)) {
        return error_from_errno(error, "cannot write %s", writer->path.text);
    }
    posix_fadvise(writer->descriptor, 0, 0, POSIX_FADV_DONTNEED);
    return true;
}

bool safetensors_writer_append(SafetensorsWriter *writer, size_t tensor, const void *bytes,
                               size_t size, Error *error) {
    Room *room = &writer->rooms[tensor];
    if (size > room->end - room->next) {
        return error_set(error, ERROR_INVALID, "%s: tensor %zu is given more than its shape holds",
                         writer->path.text, tensor);
    }
    if (!write_at(writer, writer->data_start + room->next, bytes, size, error)) {
        return false;
    }
    room->next += size;
    writer->unflushed_size += size;
    return writer->unflushed_size < FLUSH_INTERVAL || flush_behind(writer, error);
}

bool safetensors_writer_finish(SafetensorsWriter *writer, Error *error) {
    for (size_t i = 0; i < writer->tensor_count; i++) {
        if (writer->rooms[i].next != writer->rooms[i].end) {
            return error_set(error, ERROR_INVALID, "%s: tensor %zu lacks %zu bytes",
                             writer->path.text, i, writer->rooms[i].end - writer->rooms[i].next);
        }
    }
    // Some file systems report a full disk only when they flush.
    if (fsync(writer->descriptor) != 0 || rename(writer->temporary.text, writer->path.text) != 0) {
        return error_from_errno(error, "cannot write %s", writer->path.text);
    }
    posix_fadvise(writer->descriptor, 0, 0, POSIX_FADV_DONTNEED);
    writer->finished = true;
    return true;
}

void safetensors_writer_free(SafetensorsWriter *writer) {
    if (writer && writer->descriptor >= 0) {
        close(writer->descriptor);
        if (!writer->finished) {
            unlink(writer->temporary.text);
        }
    }
    budget_free(writer);
}
