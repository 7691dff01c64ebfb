// Random arguments for a trial.
#pragma once

#include "kernels/cases.h"

size_t between(Trial *trial, size_t low, size_t high);
// `typical` when the trial is timed.
size_t size_or(Trial *trial, size_t typical, size_t low, size_t high);
void *draw_bytes(Trial *trial, size_t size);
// Mostly within `size`, with some zeros of both signs and some outliers.
void fill(Trial *trial, ScalarType type, void *array, size_t count, float size);
float *draw_floats(Trial *trial, size_t count, float size);
