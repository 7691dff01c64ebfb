// What the table says of a flag.
#pragma once

#include "cli/flags.h"

typedef enum {
    VALUE_NONE,    // A switch.
    VALUE_TEXT,    // Not empty. The last one given counts, as for the numbers.
    VALUE_TEXTS,   // Not empty, and every one given counts.
    VALUE_INTEGER, // From `minimum` to `maximum`.
    VALUE_REAL,    // The same.
    VALUE_CHOICE,  // One of the words or integers in `placeholder`, which reads "4|8".
} ValueType;

typedef struct {
    const char *name;
    const char *placeholder; // Stands for the value in the help.
    unsigned commands;       // The CommandId bits of those that take it.
    ValueType type;
    double minimum;
    double maximum;
    const char *help;
    const char *fallback; // The default, as it would be typed.
    unsigned required;    // The CommandId bits of those that cannot do without it.
    const char *word;     // May stand in for an integer, which is then 0.
} FlagSpec;

extern const FlagSpec flag_table[FLAG_COUNT];
