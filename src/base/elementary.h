// Elementary functions built from + - * / alone. libm's differ in their last bits between
// machines and versions, and logits and seeded samples must not. Errors are near 1e-15.
#pragma once

double elementary_exp(double x);
double elementary_log(double x);
// For |x| below 1e8.
void elementary_sincos(double x, double *sine, double *cosine);
