// Half-precision conversions against their definition, and elementary functions against libm.
#include <math.h>

#include "base/elementary.h"
#include "base/random.h"
#include "base/scalar.h"
#include "support/unit.h"

typedef struct {
    float (*widen)(uint16_t half);
    uint16_t (*narrow)(float value);
    int fraction_bits;
    int bias;
    uint16_t infinity;
} HalfFormat;

static HalfFormat f16 = {f16_to_f32, f32_to_f16, 10, 15, 0x7C00};
static HalfFormat bf16 = {bf16_to_f32, f32_to_bf16, 7, 127, 0x7F80};

// For infinity's bits this gives the next power of two, which is what rounding goes by.
static double defined_value(const HalfFormat *format, int bits) {
    int one = 1 << format->fraction_bits;
    int exponent = bits / one;
    return ldexp(bits % one + (exponent > 0 ? one : 0),
                 (exponent > 0 ? exponent : 1) - format->bias - format->fraction_bits);
}

static void every_half_widens_exactly(void **state) {
    const HalfFormat *format = *state;
    for (int bits = 0; bits < 0x8000; bits++) {
        float positive = format->widen((uint16_t)bits);
        float negative = format->widen((uint16_t)(bits | 0x8000));
        assert_int_equal(f32_to_bits(negative), f32_to_bits(positive) + 0x80000000);
        if (bits < format->infinity) {
            assert_true(positive == defined_value(format, bits));
        } else {
            assert_true(bits == format->infinity ? isinf(positive) : isnan(positive));
        }
    }
}

static void check_narrowing(const HalfFormat *format, float value, int expected) {
    assert_int_equal(format->narrow(value), expected);
    assert_int_equal(format->narrow(-value), expected | 0x8000);
}

// Between each pair of neighbours: both ends, the tie, the floats beside it, and some others.
static void narrowing_rounds_to_nearest_even(void **state) {
    const HalfFormat *format = *state;
    Random random = {.seed = 1};
    for (int bits = 0; bits < format->infinity; bits++) {
        float low = (float)defined_value(format, bits);
        float tie = (float)((defined_value(format, bits) + defined_value(format, bits + 1)) / 2);
        float high = format->widen((uint16_t)(bits + 1));
        check_narrowing(format, low, bits);
        check_narrowing(format, nextafterf(tie, 0), bits);
        check_narrowing(format, tie, bits + bits % 2);
        check_narrowing(format, nextafterf(tie, INFINITY), bits + 1);
        check_narrowing(format, high, bits + 1);
        for (int i = 0; i < 16; i++) {
            uint64_t step = random_below(&random, f32_to_bits(high) - f32_to_bits(low));
            float value = f32_from_bits(f32_to_bits(low) + (uint32_t)step);
            check_narrowing(format, value, bits + (value == tie ? bits % 2 : value > tie));
        }
    }
    for (int bit = 0; bit < 23; bit++) {
        assert_true(isnan(format->widen(format->narrow(f32_from_bits(0x7F800000 | 1U << bit)))));
    }
    assert_true(isnan(format->widen(format->narrow(f32_from_bits(0xFFFFFFFF)))));
}

static void arrays_need_no_alignment(void **state) {
    (void)state;
    for (ScalarType type = SCALAR_F32; type <= SCALAR_BF16; type++) {
        _Alignas(4) char bytes[13] = {0};
        scalar_store(type, bytes + 1, 1, -1.5F);
        for (size_t i = 0; i < 3; i++) {
            assert_true(scalar_load(type, bytes + 1, i) == (i == 1 ? -1.5F : 0));
        }
    }
}

// A few roundings of half a unit each, in libm's result as well as ours.
#define TOLERANCE 1e-15

static double draw(Random *random, double bound) {
    return ((double)(random_next(random) >> 11) * 0x1p-52 - 1) * bound;
}

static void exp_and_log_match_libm(void **state) {
    (void)state;
    Random random = {.seed = 2};
    for (int i = 0; i < 100000; i++) {
        double x = draw(&random, i % 2 ? 707 : ldexp(1, -(i % 50)));
        assert_true(fabs(elementary_exp(x) - exp(x)) <= TOLERANCE * exp(x));
        double y = exp(x);
        assert_true(fabs(elementary_log(y) - log(y)) <= TOLERANCE * fabs(log(y)));
    }
    assert_true(elementary_exp(0) == 1 && elementary_exp(-INFINITY) == 0);
    assert_true(elementary_exp(-800) == 0 && elementary_exp(800) == INFINITY);
    assert_true(elementary_log(0) == -INFINITY && elementary_log(INFINITY) == INFINITY);
    assert_true(fabs(elementary_log(0x1p-1074) - log(0x1p-1074)) <= TOLERANCE * 745);
    assert_true(isnan(elementary_exp(NAN)) && isnan(elementary_log(NAN)));
    assert_true(isnan(elementary_log(-1)));
}

static void sine_and_cosine_match_libm(void **state) {
    (void)state;
    Random random = {.seed = 3};
    for (int i = 0; i < 100000; i++) {
        double x = draw(&random, pow(10, 8 - i % 12));
        double sine;
        double cosine;
        elementary_sincos(x, &sine, &cosine);
        assert_true(fabs(sine - sin(x)) <= TOLERANCE && fabs(cosine - cos(x)) <= TOLERANCE);
    }
}

// The first outputs of the published SplitMix64 for this seed.
static void random_is_splitmix64(void **state) {
    (void)state;
    Random random = {.seed = 1234567};
    assert_int_equal(random_next(&random), 6457827717110365317U);
    assert_int_equal(random_next(&random), 3203168211198807973U);
    assert_int_equal(random_at(1234567, 2), 9817491932198370423U);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(every_half_widens_exactly, &f16),
        cmocka_unit_test_prestate(every_half_widens_exactly, &bf16),
        cmocka_unit_test_prestate(narrowing_rounds_to_nearest_even, &f16),
        cmocka_unit_test_prestate(narrowing_rounds_to_nearest_even, &bf16),
        cmocka_unit_test(arrays_need_no_alignment),
        cmocka_unit_test(exp_and_log_match_libm),
        cmocka_unit_test(sine_and_cosine_match_libm),
        cmocka_unit_test(random_is_splitmix64),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
