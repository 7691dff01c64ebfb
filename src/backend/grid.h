// Rotary positions on three axes, as Qwen gives them to an image.
#pragma once

#include <stdint.h>

#include "base/everywhere.h"

#define ROTARY_AXES 3

// A token's place in its image. Text is at (0, 0).
typedef struct {
    uint32_t down;
    uint32_t across;
} GridPlace;

// Pairs take the axes in turn: time, down, across. The last two end at these pairs, and time takes
// their turns from there on. So zeros ignore the place.
typedef struct {
    uint32_t down_end;
    uint32_t across_end;
} GridPairs;

// What a pair adds to its row's position.
EVERYWHERE uint32_t grid_offset(GridPairs pairs, GridPlace place, uint32_t pair) {
    if (pair % ROTARY_AXES == 1 && pair < pairs.down_end) {
        return place.down;
    }
    return pair % ROTARY_AXES == 2 && pair < pairs.across_end ? place.across : 0;
}
