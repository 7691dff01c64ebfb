// A tower turns one image or audio clip into embeddings for the text model.
//
// Its life, in order:
//   tower_declare          from config.json
//   tower_bind             to a checkpoint's tensors, or tower_expect_formats if there are none
//   tower_rehearse         before its back end's `reserve_workspace`
//   tower_load             at any later time, as often as tower_unload undoes it
//   tower_start, and tower_advance until it is done, for each item
//
// A tower shares a back end with the text model, so only the thread that runs the model's steps may
// load or advance it. An item's embeddings depend only on the item and the kind of device.
#pragma once

#include "backend/backend.h"
#include "base/log.h"
#include "checkpoint/checkpoint.h"
#include "media/media.h"
#include "models/binding.h"
#include "models/split.h"

typedef struct Tower Tower;

// Whether config.json describes a tower of this kind, in a family whose tower Apus has.
bool tower_is_described(const Json *config, MediaKind kind);
// Whether a checkpoint holds any tensor of that tower. Some converters drop them all.
bool tower_is_stored(const Checkpoint *checkpoint, MediaKind kind);

// Declaring and binding read no file. ERROR_INVALID and ERROR_UNSUPPORTED mean that the tower is
// not one that Apus can run, or does not match its config; the only other code is ERROR_MEMORY. The
// tower keeps nothing of `config`, which is the whole of config.json.
Tower *tower_declare(Budget *budget, const Json *config, MediaKind kind, Error *error);
// The checkpoint must stay open for as long as the tower may still be loaded.
bool tower_bind(Tower *tower, const Checkpoint *checkpoint, Error *error);
// For a plan without tensors: takes the formats that config.json implies.
void tower_expect_formats(Tower *tower, const Json *config);
// Unloads it first. NULL is accepted.
void tower_free(Tower *tower);

// The text model's hidden size.
size_t tower_output_width(const Tower *tower);

// For converters: its weights under MLX's names, and once it is bound, a binding for each.
const Network *tower_network(const Tower *tower);
const Binding *tower_bindings(const Tower *tower);

// Where a tower runs, and for what.
typedef struct {
    Backend *backend;
    Side side;
    size_t max_tokens; // Of one item's embeddings.
} TowerPlace;

// What tower_load charges, with the allocators' overheads.
typedef struct {
    size_t weights; // To the back end's budget.
    size_t buffers; // The same.
    size_t host;    // To the tower's own budget, until it is unloaded.
    size_t staging; // The same, but only while it loads.
} TowerSizes;

// Runs the largest item through the back end's rehearsal, so that the workspace will suit the tower
// too. It allocates nothing, and may be repeated with another place: the last one holds.
TowerSizes tower_rehearse(Tower *tower, TowerPlace place);

// Takes the memory and reads the weights, unless that has been done. After a failure the tower is
// unloaded, and may be loaded again.
bool tower_load(Tower *tower, const Log *log, Error *error);
bool tower_is_loaded(const Tower *tower);
// Comes before the back end is destroyed.
void tower_unload(Tower *tower);

// The encoding of one item, in pieces of less than a layer.
typedef struct {
    const MediaItem *item; // Stays loaded until the work is done or dropped.
    float *embeddings;     // [the item's tokens][output width] in host memory, whole at the end.
    size_t done;           // Pieces.
    size_t total;
} TowerWork;

// A loaded tower works on one item at a time. To cancel, drop the work: it holds nothing.
// An item that is larger than the place allows, or is not shaped for this tower, is ERROR_INVALID.
bool tower_start(Tower *tower, const MediaItem *item, float *embeddings, TowerWork *work,
                 Error *error);
// Does the next piece and waits for it, so the model may step between any two. It allocates
// nothing, and fails only with ERROR_DEVICE.
bool tower_advance(Tower *tower, TowerWork *work, Error *error);

static inline bool tower_work_is_done(const TowerWork *work) {
    return work->done == work->total;
}

// "vision" or "audio", as in the flags.
const char *tower_kind_name(MediaKind kind);
