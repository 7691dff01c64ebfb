// Device memory. The driver is slow to give it and counts in granules of 2 MiB, so blocks of one
// size share a slab, and an empty slab is kept until its memory is wanted for another size.
#pragma once

#include "backend/cuda/driver.h"

typedef struct Slab Slab;

typedef struct {
    Driver *driver; // NULL gives addresses that nothing may use.
    Budget *host_budget;
    Budget *device_budget;
    Slab *first;
} Slabs;

void *slabs_alloc(Slabs *slabs, size_t size, Error *error);
void slabs_release(Slabs *slabs, void *block);
// Gives empty slabs back, and tells whether there were any.
bool slabs_trim(Slabs *slabs);
// What the device's budget is charged for so many blocks.
size_t slabs_cost(size_t size, size_t count);
// The start and the size of the largest slab.
const void *slabs_largest(const Slabs *slabs, size_t *size);
