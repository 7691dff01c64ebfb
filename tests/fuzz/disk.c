// The input is a file's name, and also a list of damages to a good file of the disk cache. That
// reads back only if it is still whole.
#include <fcntl.h>
#include <unistd.h>

#include "engine/cache/disk_file.h"
#include "fuzz.h"

#define BUFFER_SIZE (64 * KIB)

typedef struct {
    char *state;
    char *buffer;
} Part;

static bool fill(void *context, size_t offset, size_t size) {
    Part *part = context;
    memcpy(part->buffer, part->state + offset, size);
    return true;
}

static bool empty(void *context, size_t offset, size_t size) {
    Part *part = context;
    memcpy(part->state + offset, part->buffer, size);
    return true;
}

static DiskKey check_name(Trial *trial) {
    char *name = arena_copy(trial->arena, trial->input.bytes, trial->input.length, trial->error);
    DiskKey key = {0};
    if (disk_key_parse(name, &key)) {
        char written[DISK_NAME_SIZE];
        disk_key_name(key, written);
        REQUIRE(strcmp(written, name) == 0);
    }
    return key;
}

// Three bytes say how far from which end, and which bits flip. With none, the file ends there.
static void damage(Buffer *file, Slice damages) {
    const uint8_t *bytes = (const uint8_t *)damages.bytes;
    for (size_t i = 0; i + 3 <= damages.length && file->length > 0; i += 3) {
        size_t distance = ((size_t)(bytes[i] >> 1) << 8 | bytes[i + 1]) % file->length;
        size_t at = bytes[i] & 1 ? file->length - 1 - distance : distance;
        file->bytes[at] = (char)(file->bytes[at] ^ bytes[i + 2]);
        buffer_truncate(file, bytes[i + 2] == 0 ? at : file->length);
    }
}

static Buffer write_good_file(Trial *trial, DiskKey key, const DiskPayload *payload) {
    const char *path = fuzz_write("good", slice_of(""));
    int file = open(path, O_WRONLY);
    REQUIRE(disk_file_write(file, path, key, payload, trial->error));
    close(file);
    Buffer good = {.budget = trial->arena->budget};
    REQUIRE(file_read_all(path, MIB, &good, trial->error));
    REQUIRE(good.length == disk_file_size(payload->size));
    return good;
}

void fuzz_disk(Trial *trial) {
    DiskKey key = check_name(trial);
    size_t size = random_below(&trial->random, trial->input.length % 4 ? 64 : 2 * BUFFER_SIZE);
    char *saved = arena_alloc(trial->arena, size, trial->error);
    memcpy(saved, trial->input.bytes, size_min(size, trial->input.length));
    Part part = {saved, arena_alloc(trial->arena, BUFFER_SIZE, trial->error)};
    DiskPayload payload = {size, part.buffer, BUFFER_SIZE, fill, &part};
    Buffer good = write_good_file(trial, key, &payload);

    Buffer damaged = {.budget = good.budget};
    buffer_append(&damaged, good.bytes, good.length);
    damage(&damaged, trial->input);
    const char *path = fuzz_write("damaged", buffer_slice(&damaged));
    part.state = arena_alloc(trial->arena, size, trial->error);
    payload.move = empty;
    int file = open(path, O_RDONLY);
    bool is_read = disk_file_read(file, path, key, &payload, trial->error);
    close(file);
    REQUIRE(is_read == slice_equal(buffer_slice(&damaged), buffer_slice(&good)));
    REQUIRE(is_read ? memcmp(part.state, saved, size) == 0 : trial->error->code == ERROR_INVALID);
    buffer_free(&damaged);
    buffer_free(&good);
}
