// Sequences as files. Each whole page of tokens is a file, named by all the tokens up to its end,
// so conversations share files as they share pages, and a turn writes only what it added. A model
// that cannot rewind also needs a tail, and resumes only where there is one.
#pragma once

#include "engine/cache/disk_folder.h"
#include "models/saved_state.h"

typedef struct {
    const Model *model;
    Digest identities[KV_CODINGS];
    DiskFolder *folder;
    void *buffer;
    size_t buffer_size;
} DiskLayout;

// How the parts of one sequence are reached.
typedef struct {
    const int32_t *tokens;
    size_t length;
    KvCoding coding;
    // Moves the piece between the sequence and the layout's buffer. False gives up.
    bool (*move)(void *context, SavedPiece piece);
    void *context;
} DiskSequence;

// The longest start of the tokens that the files hold. Safe from any thread.
size_t disk_layout_find(const DiskLayout *layout, KvCoding coding, const int32_t *tokens,
                        size_t count);

typedef struct {
    int64_t time;
    size_t pages_done;
    Digest digest;
    bool is_done;
} DiskProgress;

// Marks those of the sequence's files that exist as used.
DiskProgress disk_layout_begin_write(const DiskLayout *layout, const DiskSequence *sequence);
// Writes at most one file.
bool disk_layout_write_next(const DiskLayout *layout, const DiskSequence *sequence,
                            DiskProgress *progress, Error *error);
// Reads all parts but the first `known_pages`.
bool disk_layout_read(const DiskLayout *layout, const DiskSequence *sequence, size_t known_pages,
                      Error *error);
