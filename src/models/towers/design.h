// The inside of a Tower, and what each kind of tower supplies: one row of the table in tower.c.
#pragma once

#include "backend/tower_operations.h"
#include "models/binding.h"
#include "models/towers/tower.h"

// Hands out consecutive parts of a block. With no memory, it only counts.
typedef struct {
    uint8_t *memory;
    size_t used;
    size_t alignment;
} Room;

void *room_take(Room *room, size_t count, size_t size);

// One piece of an item's encoding.
typedef struct {
    Backend *backend;
    const Operations *operations;
    bool is_dry; // A rehearsal: no buffer exists, and the item has only its sizes.
    const MediaItem *item;
    float *embeddings;
} TowerPass;

// Calls one of the back end's operations.
#define PASS_RUN(pass, operation, ...)                                                           \
    ((pass)->operations->operation ? (pass)->operations->operation((pass)->backend, __VA_ARGS__) \
                                   : (void)0)

static inline void pass_project(const TowerPass *pass, const Matrix *matrix, Input input,
                                Destination out) {
    Projection projection = {.input = input,
                             .count = 1,
                             .matrices = {matrix},
                             .outputs = {out.values},
                             .accumulate = out.accumulate};
    PASS_RUN(pass, project, &projection);
}

// A buffer from its number `index` on. There is none in a rehearsal.
static inline float *buffer_from(float *buffer, size_t index) {
    return buffer ? buffer + index : NULL;
}

// Sets the tower's `design`, `parts` and `output_width`, and adds its weights to the network under
// MLX's names. The network's `config` is the tower's own, and records any failure.
typedef void TowerDeclaration(Tower *tower);

typedef struct {
    // The sizes of an item that needs as much as any other with so many tokens.
    MediaItem (*largest_item)(const Tower *tower, size_t tokens);
    // Points the working buffers into the back end's room and the host's.
    void (*lay_out)(Tower *tower, const MediaItem *largest, Room *device, Room *host);
    // The item's kind and number of tokens have been checked.
    bool (*check_item)(const Tower *tower, const MediaItem *item, Error *error);
    size_t (*count_pieces)(const Tower *tower, const MediaItem *item);
    void (*run_piece)(const Tower *tower, const TowerPass *pass, size_t piece);
} TowerDesign;

struct Tower {
    Arena arena;
    Network network; // Only for its weights.
    MediaKind kind;
    const TowerDesign *design;
    void *parts; // The design's own.
    size_t output_width;

    const Binding *bindings;
    TowerPlace place;
    void *weights;
    void *buffers;
    void *host_buffers;
    bool is_loaded;
};

TowerDeclaration gemma4_audio_declare;
TowerDeclaration gemma4_vision_declare;
TowerDeclaration qwen3_5_vision_declare;
