// Reading values out of a JSON tree.
#include "base/json.h"

#include <locale.h>
#include <stdlib.h>

const Json *json_get(const Json *object, const char *key) {
    if (!json_is(object, JSON_OBJECT)) {
        return NULL;
    }
    Slice wanted = slice_of(key);
    for (size_t i = 0; i < object->count; i++) {
        if (slice_equal(object->members[i].key, wanted)) {
            return &object->members[i].value;
        }
    }
    return NULL;
}

bool json_to_double(const Json *value, double *out) {
    if (!json_is(value, JSON_NUMBER)) {
        return false;
    }
    // A program that embeds the library may have chosen a locale with a decimal comma.
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain) {
        return false;
    }
    *out = strtod_l(value->text.bytes, NULL, plain);
    freelocale(plain);
    return true;
}

// Works on the digits, because a double would round whole numbers above 2^53.
static bool whole_magnitude(const char *digits, uint64_t *magnitude) {
    const char *end = digits + strspn(digits, "0123456789.");
    if (end == digits) {
        return false; // NaN or Infinity.
    }
    long long places; // Digits still to come before the decimal point.
    long long exponent = *end ? strtoll(end + 1, NULL, 10) : 0;
    if (__builtin_add_overflow(exponent, strspn(digits, "0123456789"), &places)) {
        places = exponent;
    }
    *magnitude = 0;
    for (const char *at = digits; at < end || (places > 0 && *magnitude > 0); places--) {
        at += at < end && *at == '.';
        int digit = at < end ? *at++ - '0' : 0;
        if (places <= 0) {
            return digit == 0 && at + strspn(at, "0.") == end;
        }
        if (__builtin_mul_overflow(*magnitude, 10, magnitude) ||
            __builtin_add_overflow(*magnitude, digit, magnitude)) {
            return false;
        }
    }
    return true;
}

bool json_to_int(const Json *value, int64_t *out) {
    if (!json_is(value, JSON_NUMBER)) {
        return false;
    }
    bool negative = value->text.bytes[0] == '-';
    uint64_t magnitude;
    if (!whole_magnitude(value->text.bytes + negative, &magnitude) ||
        magnitude > (uint64_t)INT64_MAX + negative) {
        return false;
    }
    *out = (int64_t)(negative ? 0 - magnitude : magnitude);
    return true;
}

const char *json_describe(const Json *value) {
    static const char *const names[] = {
        [JSON_NULL] = "null",       [JSON_BOOL] = "a boolean", [JSON_NUMBER] = "a number",
        [JSON_STRING] = "a string", [JSON_ARRAY] = "an array", [JSON_OBJECT] = "an object",
    };
    return value ? names[value->type] : "nothing";
}
