// Python's int() and float(). A number keeps the origin of what it was made from.
#pragma once

#include "text/jinja/vm.h"

// Both give absent for a string that is no such number. Base 0 goes by the prefix.
Value number_parse_int(Vm *vm, Value string, int64_t base);
Value number_parse_float(Vm *vm, Value string);

// Both fail on what is not a number.
double number_to_double(Vm *vm, Value number);
Value number_truncate(Vm *vm, Value number);

// The value of an ASCII digit or letter, or more than any base.
int digit_value(char digit);
