#include "engine/cache/disk_file.h"

#include <errno.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/checked.h"
#include "base/file.h"

// The checksum is XXH3 of each such block in turn, seeded with the one before.
#define CHECKED_BLOCK (64 * KIB)

// In the machine's byte order, as is the state.
typedef struct {
    char magic[12];
    uint32_t version;
    DiskKey key;
    uint64_t size;
} Header;

static Header header_of(DiskKey key, size_t size) {
    return (Header){"apus-state", DISK_FILE_VERSION, key, size};
}

size_t disk_file_size(size_t payload_size) {
    return sizeof(Header) + payload_size + sizeof(uint64_t);
}

static uint64_t extend_checksum(uint64_t checksum, const char *bytes, size_t size) {
    for (size_t done = 0; done < size; done += CHECKED_BLOCK) {
        checksum =
            XXH3_64bits_withSeed(bytes + done, size_min(size - done, CHECKED_BLOCK), checksum);
    }
    return checksum;
}

static size_t piece_size(const DiskPayload *payload, size_t offset) {
    return size_min(payload->size - offset, payload->buffer_size / CHECKED_BLOCK * CHECKED_BLOCK);
}

static bool move(const DiskPayload *payload, size_t offset, size_t size, Error *error) {
    return payload->move(payload->context, offset, size) ||
           error_set(error, ERROR_CANCELLED, "the state is no longer wanted");
}

bool disk_file_write(int file, const char *path, DiskKey key, const DiskPayload *payload,
                     Error *error) {
    Header header = header_of(key, payload->size);
    if (!file_write(file, path, (Slice){(const char *)&header, sizeof header}, error)) {
        return false;
    }
    uint64_t checksum = 0;
    for (size_t offset = 0, size; (size = piece_size(payload, offset)) > 0; offset += size) {
        if (!move(payload, offset, size, error) ||
            !file_write(file, path, (Slice){payload->buffer, size}, error)) {
            return false;
        }
        checksum = extend_checksum(checksum, payload->buffer, size);
    }
    return file_write(file, path, (Slice){(const char *)&checksum, sizeof checksum}, error);
}

static bool read_exactly(int file, const char *path, void *out, size_t size, Error *error) {
    for (size_t done = 0; done < size;) {
        ssize_t count = read(file, (char *)out + done, size - done);
        if (count == 0) {
            return error_set(error, ERROR_INVALID, "%s is cut short", path);
        }
        if (count < 0 && errno != EINTR) {
            return error_from_errno(error, "cannot read %s", path);
        }
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

static bool expect(int file, const char *path, const void *expected, size_t size, const char *what,
                   Error *error) {
    char found[sizeof(Header)];
    return read_exactly(file, path, found, size, error) &&
           (memcmp(found, expected, size) == 0 ||
            error_set(error, ERROR_INVALID, "%s has the wrong %s", path, what));
}

bool disk_file_read(int file, const char *path, DiskKey key, const DiskPayload *payload,
                    Error *error) {
    Header header = header_of(key, payload->size);
    if (!expect(file, path, &header, sizeof header, "header", error)) {
        return false;
    }
    uint64_t checksum = 0;
    for (size_t offset = 0, size; (size = piece_size(payload, offset)) > 0; offset += size) {
        if (!read_exactly(file, path, payload->buffer, size, error)) {
            return false;
        }
        checksum = extend_checksum(checksum, payload->buffer, size);
        if (!move(payload, offset, size, error)) {
            return false;
        }
    }
    return expect(file, path, &checksum, sizeof checksum, "checksum", error);
}
