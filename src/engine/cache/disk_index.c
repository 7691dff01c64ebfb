#include "engine/cache/disk_index.h"

#include "base/checked.h"

#define SUFFIX ".state"

static const char DIGITS[] = "0123456789abcdef";

DiskKey disk_key_of_tail(Digest pages, const int32_t *rest, size_t count) {
    DiskKey key = {pages, digest_extend(pages, rest, count * sizeof *rest)};
    key.tail.bytes[0] = (uint8_t)(count + 1);
    return key;
}

void disk_key_name(DiskKey key, char name[DISK_NAME_SIZE]) {
    const uint8_t *bytes = (const uint8_t *)&key;
    for (size_t i = 0; i < sizeof key; i++) {
        name[2 * i] = DIGITS[bytes[i] >> 4];
        name[2 * i + 1] = DIGITS[bytes[i] & 15];
    }
    memcpy(name + 2 * sizeof key, SUFFIX, sizeof SUFFIX);
}

bool disk_key_parse(const char *name, DiskKey *key) {
    if (strspn(name, DIGITS) != 2 * sizeof *key || strcmp(name + 2 * sizeof *key, SUFFIX) != 0) {
        return false;
    }
    uint8_t *bytes = (uint8_t *)key;
    for (size_t i = 0; i < sizeof *key; i++) {
        size_t high = (size_t)(strchr(DIGITS, name[2 * i]) - DIGITS);
        size_t low = (size_t)(strchr(DIGITS, name[2 * i + 1]) - DIGITS);
        bytes[i] = (uint8_t)(high << 4 | low);
    }
    return true;
}

static uint16_t *bucket_of(DiskIndex *index, Digest pages) {
    return &index->buckets[(size_t)(pages.bytes[0] << 8 | pages.bytes[1]) %
                           COUNT_OF(index->buckets)];
}

static uint16_t *link_to(DiskIndex *index, const DiskFile *file) {
    uint16_t *link = bucket_of(index, file->key.pages);
    while (&index->files[*link - 1] != file) {
        link = &index->files[*link - 1].next;
    }
    return link;
}

void disk_index_add(DiskIndex *index, DiskFile file) {
    uint16_t *bucket = bucket_of(index, file.key.pages);
    file.next = *bucket;
    index->files[index->count++] = file;
    index->size += file.size;
    *bucket = (uint16_t)index->count;
}

// The last file takes its place.
void disk_index_remove(DiskIndex *index, DiskFile *file) {
    *link_to(index, file) = file->next;
    index->size -= file->size;
    DiskFile *last = &index->files[--index->count];
    if (last != file) {
        *link_to(index, last) = (uint16_t)(file - index->files + 1);
        *file = *last;
    }
}

DiskFile *disk_index_next(DiskIndex *index, Digest pages, const DiskFile *previous) {
    size_t link = previous ? previous->next : *bucket_of(index, pages);
    while (link && !digest_equal(index->files[link - 1].key.pages, pages)) {
        link = index->files[link - 1].next;
    }
    return link ? &index->files[link - 1] : NULL;
}

DiskFile *disk_index_find(DiskIndex *index, DiskKey key) {
    DiskFile *file = NULL;
    while ((file = disk_index_next(index, key.pages, file)) &&
           !digest_equal(file->key.tail, key.tail)) {
    }
    return file;
}

DiskFile *disk_index_oldest(DiskIndex *index) {
    DiskFile *oldest = NULL;
    for (DiskFile *file = index->files; file < index->files + index->count; file++) {
        oldest = !oldest || file->used < oldest->used ? file : oldest;
    }
    return oldest;
}
