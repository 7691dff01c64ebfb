// Brings a stored matrix into a back end's layout through a TensorReader, a run of rows at a time.
#pragma once

#include "backend/backend.h"
#include "checkpoint/tensor_reader.h"
#include "models/stored_matrix.h"

// The bytes of the whole matrix in its files.
size_t matrix_stored_size(const Matrix *matrix);
size_t matrix_run_count(const Matrix *matrix);
// Enough for any one of its runs.
size_t matrix_run_staging(const Matrix *matrix);

bool matrix_add_files(TensorReader *reader, const StoredMatrix *stored, Error *error);
// False if the reader has no room yet.
bool matrix_run_submit(TensorReader *reader, const Matrix *matrix, const StoredMatrix *stored,
                       size_t run);
// Waits for the reader's oldest parcel, which is this run, packs it and releases it.
bool matrix_run_load(TensorReader *reader, Backend *backend, const Matrix *matrix, size_t run,
                     Error *error);
// The same for a parcel of `stored`, which has floats where `matrix` is affine. `room` holds
// matrix_run_staging(stored) bytes.
bool matrix_run_narrow(TensorReader *reader, Backend *backend, const Matrix *stored,
                       const Matrix *matrix, size_t run, void *room, Error *error);
