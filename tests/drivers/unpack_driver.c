// Loads one matrix as a model would, looks up every row, and writes them as float32.
// Usage: unpack_driver FOLDER MODULE ROWS COLUMNS ISA
#include <stdio.h>
#include <stdlib.h>

#include "backend/cpu/kernels.h"
#include "models/stored_matrix.h"

static const Tensor *find(const Checkpoint *checkpoint, const char *module, const char *suffix) {
    char name[256];
    snprintf(name, sizeof name, "%s.%s", module, suffix);
    return checkpoint_find(checkpoint, name);
}

static bool read_whole(Arena *arena, const Tensor *tensor, const void **out, Error *error) {
    if (!tensor) {
        return true;
    }
    void *bytes = arena_alloc(arena, tensor->size, error);
    *out = bytes;
    return bytes && tensor_read(tensor, 0, tensor->size, bytes, error);
}

static bool load(Arena *arena, const Checkpoint *checkpoint, const char *module,
                 const Kernels *kernels, Matrix *matrix, Error *error) {
    StoredMatrix stored = {.values = find(checkpoint, module, "weight"),
                           .scales = find(checkpoint, module, "scales"),
                           .biases = find(checkpoint, module, "biases")};
    StoredRows rows = {.count = matrix->rows};
    if (!stored_matrix_check(&stored, (size_t[]){matrix->rows, matrix->columns}, 2,
                             checkpoint_config(checkpoint), module, &matrix->format, error) ||
        !read_whole(arena, stored.values, &rows.weights, error) ||
        !read_whole(arena, stored.scales, &rows.scales, error) ||
        !read_whole(arena, stored.biases, &rows.biases, error)) {
        return false;
    }
    matrix->data = arena_alloc(arena, strip_count(matrix) * strip_size(matrix), error);
    for (size_t strip = 0; matrix->data && strip < strip_count(matrix); strip++) {
        kernels->pack_strip(matrix, strip, &rows);
    }
    return matrix->data != NULL;
}

static bool write_rows(Arena *arena, const Matrix *matrix, Error *error) {
    float *values = arena_alloc(arena, matrix->columns * sizeof *values, error);
    for (size_t row = 0; values && row < matrix->rows; row++) {
        matrix_unpack_row(matrix, row, values);
        fwrite(values, sizeof *values, matrix->columns, stdout);
    }
    return values != NULL;
}

int main(int argc, char **argv) {
    if (argc != 6) {
        return 2;
    }
    Budget budget;
    budget_init(&budget, 64 * MIB);
    Arena arena = {.budget = &budget};
    Error error;
    Matrix matrix = {.rows = strtoul(argv[3], NULL, 10), .columns = strtoul(argv[4], NULL, 10)};
    const Kernels *kernels = kernels_select(argv[5], &error);
    Checkpoint *checkpoint = kernels ? checkpoint_open(&budget, argv[1], &error) : NULL;
    bool ok = checkpoint && load(&arena, checkpoint, argv[2], kernels, &matrix, &error) &&
              write_rows(&arena, &matrix, &error);
    if (!ok) {
        fprintf(stderr, "%s\n", error.message);
    }
    checkpoint_close(checkpoint);
    arena_free(&arena);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
