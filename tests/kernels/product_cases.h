// The cases that each format of weights has.
#pragma once

#include "kernels/cases.h"

void draw_float_product(Trial *trial, const KernelCase *self);
void draw_rounded_product(Trial *trial, const KernelCase *self);
void call_float_product(Trial *trial, const Kernels *kernels);
void draw_affine_product(Trial *trial, const KernelCase *self);
void call_affine_product(Trial *trial, const Kernels *kernels);
void draw_packing(Trial *trial, const KernelCase *self);
void call_packing(Trial *trial, const Kernels *kernels);
