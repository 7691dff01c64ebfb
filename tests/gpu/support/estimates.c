#include "gpu/support/estimates.h"

#include <math.h>

#define BF16_VARIANCE (0x1p-16 / 3)
#define F32_VARIANCE (0x1p-48 / 3)
// Of GELU and SiLU, rounded up.
#define STEEPEST_SLOPE 1.13
// What the few steps of a norm, or of a function made from exp2, may add up to.
#define FUNCTION_ROUNDINGS 16

static double square(double x) {
    return x * x;
}

Estimate estimate_sum(Estimate a, Estimate b) {
    double sum = a.value + b.value;
    return (Estimate){sum, a.variance + b.variance + F32_VARIANCE * square(sum)};
}

Estimate estimate_product(Estimate a, Estimate b) {
    double product = a.value * b.value;
    return (Estimate){product, a.variance * (square(b.value) + b.variance) +
                                   b.variance * square(a.value) + F32_VARIANCE * square(product)};
}

Estimate estimate_nonlinear(Estimate x, Nonlinearity nonlinearity) {
    double v = x.value;
    double value = nonlinearity == NONLINEAR_GELU
                       ? 0.5 * v * (1 + tanh(sqrt(2 / M_PI) * (v + 0.044715 * v * v * v)))
                       : v / (1 + exp(-v));
    return (Estimate){value, square(STEEPEST_SLOPE) * x.variance +
                                 FUNCTION_ROUNDINGS * F32_VARIANCE * square(v)};
}

Estimate estimate_soft_cap(Estimate x, double cap) {
    return (Estimate){cap * tanh(x.value / cap),
                      x.variance + FUNCTION_ROUNDINGS * F32_VARIANCE * square(cap)};
}

void estimate_normed(Estimate *out, const float *values, size_t width, Norm norm) {
    double squares = 0;
    for (size_t i = 0; i < width; i++) {
        squares += square(values[i]);
    }
    for (size_t i = 0; i < width; i++) {
        out[i] = (Estimate){values[i], 0};
        if (norm.epsilon > 0) {
            out[i].value *= norm.weight[i] / sqrt(squares / (double)width + norm.epsilon);
            out[i].variance = FUNCTION_ROUNDINGS * F32_VARIANCE * square(out[i].value);
        }
    }
}

// A partial sum is about as large as the root of the sum of its squared terms.
Estimate estimate_dot(const DrawnMatrix *matrix, size_t row, const Estimate *input) {
    const Matrix *shape = &matrix->shape;
    const float *weights = matrix->values + row * shape->columns;
    Estimate dot = {0};
    double squares = 0;
    for (size_t i = 0; i < shape->columns; i++) {
        dot.value += weights[i] * input[i].value;
        dot.variance += square(weights[i]) * input[i].variance;
        squares += square(weights[i] * input[i].value);
    }
    bool exact = shape->format.encoding == ENCODING_FLOAT && shape->format.scalar == SCALAR_F32;
    dot.variance += squares * ((double)shape->columns * F32_VARIANCE + !exact * 2 * BF16_VARIANCE);
    return estimate_sum(dot, (Estimate){shape->bias ? shape->bias[row] : 0, 0});
}

void estimate_mlp(Estimate *out, const DrawnMatrix *matrices, Nonlinearity nonlinearity,
                  const Estimate *input) {
    Estimate *hidden = test_calloc(matrices[0].shape.rows, sizeof *hidden);
    for (size_t i = 0; i < matrices[0].shape.rows; i++) {
        Estimate gate = estimate_nonlinear(estimate_dot(&matrices[0], i, input), nonlinearity);
        hidden[i] = estimate_product(gate, estimate_dot(&matrices[1], i, input));
    }
    for (size_t i = 0; i < matrices[2].shape.rows; i++) {
        out[i] = estimate_dot(&matrices[2], i, hidden);
    }
    test_free(hidden);
}
