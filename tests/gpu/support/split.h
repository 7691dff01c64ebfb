// A GPU back end whose weights stay with a CPU back end, and such weights.
#pragma once

#include "gpu/support/side.h"

typedef struct {
    Side *card;
    Side *host;
    void *pinned[64];
    size_t pinned_count;
} Split;

// `total_size` stands in for the card's, unless it is 0. It sets the size of uploads.
Split split_open(SideKind kind, const char *isa, size_t threads, size_t total_size);
// After `side_rehearse` on the card, which rehearses the host too.
void split_reserve(Split *split);
void split_close(Split *split);

// Host memory that the card can upload at full speed.
void *split_alloc_pinned(Split *split, size_t size);

// Fills the data of a matrix in the CPU's layout with weights of about `size`.
void host_matrix_draw(Side *host, Random *random, const Matrix *matrix, float size);
// Sets the bank's offsets and block size from its matrices.
void host_bank_lay_out(Side *host, ExpertBank *bank);
