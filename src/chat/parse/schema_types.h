// What a tool's schema says of the types of its arguments. It follows local references and unions,
// and what it cannot follow may be anything.
#pragma once

#include "base/json.h"

typedef enum {
    TYPE_NULL = 1 << 0,
    TYPE_BOOLEAN = 1 << 1,
    TYPE_INTEGER = 1 << 2,
    TYPE_FRACTION = 1 << 3,
    TYPE_STRING = 1 << 4,
    TYPE_ARRAY = 1 << 5,
    TYPE_OBJECT = 1 << 6,
    TYPE_ANY = (1 << 7) - 1,
} TypeBit;

typedef struct {
    const Json *root; // Of references.
    const Json *node; // NULL allows anything.
} Schema;

// A set of TypeBit, never empty.
unsigned schema_types(Schema schema);
// The node is NULL if the schema does not declare it.
Schema schema_property(Schema object, Slice key);
Schema schema_items(Schema array);
