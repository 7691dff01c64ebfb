// Float64 arithmetic that also tracks how far a card's result may lie from it.
//
// A rounding to p bits errs by at most 2^-p of its value, so its variance is at most a third of the
// square of that. Test inputs have random signs, which makes the errors of a sum's terms
// independent: their variances add. A result must lie within ESTIMATE_DEVIATIONS of the exact one.
// That is about 2% of a typical BF16 product, where the worst case would grow with its length.
#pragma once

#include "gpu/support/drawn_matrix.h"

#define ESTIMATE_DEVIATIONS 6

typedef struct {
    double value;
    double variance;
} Estimate;

Estimate estimate_sum(Estimate a, Estimate b);
Estimate estimate_product(Estimate a, Estimate b);
Estimate estimate_nonlinear(Estimate x, Nonlinearity nonlinearity);
Estimate estimate_soft_cap(Estimate x, double cap);

// `norm`'s weight is in host memory.
void estimate_normed(Estimate *out, const float *values, size_t width, Norm norm);
// Of one row of a matrix, with its bias. Both operands are rounded to BF16 unless it is F32.
Estimate estimate_dot(const DrawnMatrix *matrix, size_t row, const Estimate *input);
// `matrices` are gate, up and down.
void estimate_mlp(Estimate *out, const DrawnMatrix *matrices, Nonlinearity nonlinearity,
                  const Estimate *input);

static inline bool estimate_allows(Estimate estimate, float value) {
    double error = value - estimate.value;
    return error * error <= ESTIMATE_DEVIATIONS * ESTIMATE_DEVIATIONS * estimate.variance;
}
