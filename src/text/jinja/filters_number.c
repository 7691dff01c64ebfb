// Filters on numbers.
#include <math.h>
#include <stdlib.h>

#include "text/jinja/builtins.h"
#include "text/jinja/number.h"

// Python's float(), or absent.
static Value to_float(Vm *vm, Value value) {
    if (value.type == TYPE_STRING) {
        return number_parse_float(vm, value);
    }
    if (!is_number(value) && value.type != TYPE_UNDEFINED) {
        return ABSENT;
    }
    return with_origin(value_float(number_to_double(vm, value)), value.origin);
}

static Value filter_float(Vm *vm, const Call *call) {
    return value_or(to_float(vm, call->self), value_or(call->at[0], value_float(0)));
}

static Value filter_int(Vm *vm, const Call *call) {
    Value value = call->self;
    Value base = value_or(call->at[1], value_int(10));
    Value number = is_number(value) ? value : ABSENT;
    if (value.type == TYPE_STRING && is_integer(base)) {
        number = number_parse_int(vm, value, base.integer);
    }
    number = is_present(number) ? number : to_float(vm, value);
    bool is_unusable = number.type == TYPE_FLOAT &&
                       (value.type == TYPE_STRING ? !isfinite(number.real) : isnan(number.real));
    if (!is_present(number) || is_unusable) {
        return value_or(call->at[0], value_int(0));
    }
    return number_truncate(vm, number);
}

static Value filter_abs(Vm *vm, const Call *call) {
    if (signbit(number_to_double(vm, call->self))) {
        return value_negate(vm, call->self);
    }
    return call->self.type == TYPE_BOOL ? with_type(call->self, TYPE_INT) : call->self;
}

// To a multiple of a power of ten, with halves going to the even one.
static double round_decimal(Vm *vm, double real, int64_t digits) {
    enum {
        MOST_DECIMALS = 330
    };
    if (!isfinite(real) || digits > MOST_DECIMALS) {
        return real;
    }
    if (digits < 0) {
        double unit = pow(10, -(double)digits);
        return isinf(unit) ? real * 0 : copysign(real - remainder(real, unit), real);
    }
    buffer_printf(vm_scratch(vm), "%.*f", (int)digits, real);
    return strtod(vm_scratch_text(vm).bytes, NULL);
}

static Value round_to_nearest(Vm *vm, Value number, Value precision) {
    int64_t digits = is_set(precision) ? expect_integer(vm, precision) : 0;
    if (number.type != TYPE_FLOAT && digits >= 0) {
        return number_truncate(vm, number);
    }
    Value rounded = value_float(round_decimal(vm, number_to_double(vm, number), digits));
    rounded.origin = number.origin;
    return number.type == TYPE_FLOAT && is_set(precision) ? rounded : number_truncate(vm, rounded);
}

static Value filter_round(Vm *vm, const Call *call) {
    Value precision = value_or(call->at[0], value_int(0));
    Value method = call->at[1];
    if (!is_present(method) || string_is(method, "common")) {
        return round_to_nearest(vm, call->self, precision);
    }
    if (!string_is(method, "ceil") && !string_is(method, "floor")) {
        vm_fail(vm, "the method of 'round' must be common, ceil or floor");
    }
    Value scale = value_combine(vm, OPERATOR_POWER, value_int(10), precision);
    Value scaled = value_combine(vm, OPERATOR_MULTIPLY, call->self, scale);
    if (scaled.type == TYPE_FLOAT) {
        scaled.real = string_is(method, "ceil") ? ceil(scaled.real) : floor(scaled.real);
    }
    return value_combine(vm, OPERATOR_DIVIDE, number_truncate(vm, scaled), scale);
}

static Value filter_filesizeformat(Vm *vm, const Call *call) {
    Value size = value_or(to_float(vm, call->self), call->self);
    double bytes = number_to_double(vm, size);
    bool is_binary = value_is_true(call->at[0]);
    double base = is_binary ? 1024 : 1000;
    if (bytes < base) {
        Value text = value_to_string(vm, number_truncate(vm, size));
        string_append_text(vm, &text, bytes == 1 ? " Byte" : " Bytes", size.origin);
        return text;
    }
    const char *prefix = is_binary ? "KMGTPEZY" : "kMGTPEZY";
    double unit = base * base;
    for (; !(bytes < unit) && prefix[1]; prefix++) {
        unit *= base;
    }
    buffer_printf(vm_scratch(vm), "%.1f %c%sB", base * bytes / unit, *prefix, is_binary ? "i" : "");
    return string_new(vm, vm_scratch_text(vm), size.origin);
}

const Builtin NUMBER_FILTERS[] = {
    {"int", filter_int, "default base", 0, 0},
    {"float", filter_float, "default", 0, 0},
    {"abs", filter_abs, "", 0, 0},
    {"round", filter_round, "precision method", 0, 0},
    {"filesizeformat", filter_filesizeformat, "binary", 0, 0},
    {0},
};
