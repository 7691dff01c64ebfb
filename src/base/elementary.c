#include "base/elementary.h"

#include <math.h>
#include <stdint.h>

// Each constant is split so that a small integer times its first part is exact.
#define LN2_HIGH 0x1.62e42feep-1
#define LN2_LOW 0x1.a39ef35793c76p-33
#define HALF_PI_HIGH 0x1.921fb5p+0
#define HALF_PI_LOW 0x1.110b4611a6263p-26

static double round_to_integer(double x) {
    const double shift = 0x1.8p52;
    return (x + shift) - shift;
}

double elementary_exp(double x) {
    if (!(x > -708.0 && x < 709.0)) {
        return x < 0 ? 0.0 : x * (double)INFINITY;
    }
    double power = round_to_integer(x * M_LOG2E);
    double rest = (x - power * LN2_HIGH) - power * LN2_LOW;
    double series = 1.0;
#pragma GCC unroll 13
    for (int term = 13; term > 0; term--) {
        series = 1.0 + series * (rest * (1.0 / term));
    }
    return ldexp(series, (int)power);
}

double elementary_log(double x) {
    if (!(x > 0 && isfinite(x))) {
        return x == 0 ? -(double)INFINITY : x > 0 ? x : (double)NAN;
    }
    int power;
    double fraction = frexp(x, &power);
    if (fraction < M_SQRT1_2) {
        fraction *= 2;
        power--;
    }
    // log(f) = 2 atanh(s), with |s| < 0.172.
    double s = (fraction - 1) / (fraction + 1);
    double series = 0;
#pragma GCC unroll 11
    for (int odd = 21; odd > 0; odd -= 2) {
        series = 1.0 / odd + series * (s * s);
    }
    return power * LN2_HIGH + (power * LN2_LOW + 2 * s * series);
}

void elementary_sincos(double x, double *sine, double *cosine) {
    double quarters = round_to_integer(x * M_2_PI);
    double rest = (x - quarters * HALF_PI_HIGH) - quarters * HALF_PI_LOW;
    double s = 1.0;
    double c = 1.0;
#pragma GCC unroll 8
    for (int even = 16; even > 0; even -= 2) {
        s = 1.0 - s * (rest * rest * (1.0 / (even * (even + 1))));
        c = 1.0 - c * (rest * rest * (1.0 / (even * (even - 1))));
    }
    s *= rest;
    const double turn[] = {s, c, -s, -c};
    uint64_t quadrant = (uint64_t)(int64_t)quarters;
    *sine = turn[quadrant % 4];
    *cosine = turn[(quadrant + 1) % 4];
}
