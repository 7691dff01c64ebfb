// Reads parts of tensors ahead of their use: in parallel, past the page cache, into a staging ring
// of fixed size. One thread submits parcels, and takes them in the same order.
#pragma once

#include "base/budget.h"
#include "checkpoint/tensor.h"

#define PARCEL_PARTS 3

typedef struct {
    const Tensor *tensor;
    size_t offset; // Within the tensor.
    size_t size;   // 0 for a part that is left out.
} TensorRange;

// Ranges that are of use only together.
typedef struct {
    TensorRange parts[PARCEL_PARTS];
} Parcel;

typedef struct TensorReader TensorReader;

// The most staging that a parcel of `size` bytes takes, wherever its parts lie in their files.
size_t parcel_staging(size_t size);

// What tensor_reader_create charges.
size_t tensor_reader_cost(size_t staging);
// Takes all its memory, and touches no file. `staging` must be enough for each parcel alone.
TensorReader *tensor_reader_create(Budget *budget, size_t staging, Error *error);
// NULL is accepted.
void tensor_reader_free(TensorReader *reader);

// Opens the tensor's file, unless it is open or `tensor` is NULL. The tensor outlives the reader.
bool tensor_reader_add_file(TensorReader *reader, const Tensor *tensor, Error *error);
// Starts the threads, once every file has been added.
bool tensor_reader_start(TensorReader *reader, Error *error);
// Whether every file's system allows direct reads.
bool tensor_reader_is_direct(const TensorReader *reader);

// False if there is no room until earlier parcels are released.
bool tensor_reader_submit(TensorReader *reader, const Parcel *parcel);
// How many parcels can be taken without waiting.
size_t tensor_reader_arrived(TensorReader *reader);
// Waits for the oldest parcel. Its parts have the alignment that they have in their files.
// After a failure, only cancelling or freeing may follow.
bool tensor_reader_wait(TensorReader *reader, const void *parts[PARCEL_PARTS], Error *error);
// Gives up the parcel that was waited for.
void tensor_reader_release(TensorReader *reader);
// Forgets every parcel and any failure, once the reads under way have ended.
void tensor_reader_cancel(TensorReader *reader);
