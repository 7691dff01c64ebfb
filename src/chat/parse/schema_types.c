#include "chat/parse/schema_types.h"

#include "base/checked.h"

#define MOST_VISITS 256 // References may form cycles.

typedef struct {
    const Json *root;
    size_t visits;
    Slice key;         // The property that is wanted. Without bytes, the items are.
    const Json *found; // Its schema.
} Walk;

static const Json anything = {.type = JSON_BOOL, .boolean = true};
static const char *const combiners[] = {"anyOf", "oneOf", "allOf"};

static const Json *member(const Json *object, Slice key) {
    for (size_t i = 0; json_is(object, JSON_OBJECT) && i < object->count; i++) {
        if (slice_equal(object->members[i].key, key)) {
            return &object->members[i].value;
        }
    }
    return NULL;
}

static const Json *referent(const Json *root, const Json *node) {
    const Json *reference = json_get(node, "$ref");
    if (!json_is(reference, JSON_STRING) || !slice_starts_with(reference->text, "#")) {
        return NULL;
    }
    for (const char *path = reference->text.bytes + 1; root && *path;) {
        Slice key = {path + 1, strcspn(path + 1, "/")};
        root = member(root, key);
        path = key.bytes + key.length;
    }
    return root;
}

static unsigned type_named(const Json *name) {
    static const struct {
        const char *name;
        unsigned types;
    } names[] = {{"null", TYPE_NULL},       {"boolean", TYPE_BOOLEAN},
                 {"integer", TYPE_INTEGER}, {"number", TYPE_INTEGER | TYPE_FRACTION},
                 {"string", TYPE_STRING},   {"array", TYPE_ARRAY},
                 {"object", TYPE_OBJECT}};
    for (size_t i = 0; json_is(name, JSON_STRING) && i < COUNT_OF(names); i++) {
        if (strcasecmp(name->text.bytes, names[i].name) == 0) {
            return names[i].types;
        }
    }
    return TYPE_ANY;
}

static unsigned type_of(const Json *value) {
    static const unsigned types[] = {
        [JSON_NULL] = TYPE_NULL,     [JSON_BOOL] = TYPE_BOOLEAN,
        [JSON_STRING] = TYPE_STRING, [JSON_NUMBER] = TYPE_INTEGER | TYPE_FRACTION,
        [JSON_ARRAY] = TYPE_ARRAY,   [JSON_OBJECT] = TYPE_OBJECT};
    return value ? types[value->type] : TYPE_ANY;
}

// Of one value, or of the items of an array.
static unsigned union_of(const Json *list, unsigned (*types_of)(const Json *item)) {
    if (!json_is(list, JSON_ARRAY)) {
        return types_of(list);
    }
    unsigned types = 0;
    for (size_t i = 0; i < list->count; i++) {
        types |= types_of(&list->items[i]);
    }
    return types;
}

static unsigned walk_types(Walk *walk, const Json *node) {
    if (!json_is(node, JSON_OBJECT) || ++walk->visits > MOST_VISITS) {
        return TYPE_ANY;
    }
    unsigned types = union_of(json_get(node, "type"), type_named) &
                     union_of(json_get(node, "enum"), type_of) & type_of(json_get(node, "const")) &
                     walk_types(walk, referent(walk->root, node));
    for (size_t i = 0; i < COUNT_OF(combiners); i++) {
        const Json *list = json_get(node, combiners[i]);
        if (!json_is(list, JSON_ARRAY)) {
            continue;
        }
        unsigned some = 0;
        unsigned all = TYPE_ANY;
        for (size_t j = 0; j < list->count; j++) {
            unsigned branch = walk_types(walk, &list->items[j]);
            some |= branch;
            all &= branch;
        }
        types &= strcmp(combiners[i], "allOf") == 0 ? all : some;
    }
    return types | (json_is_true(json_get(node, "nullable")) ? TYPE_NULL : 0);
}

unsigned schema_types(Schema schema) {
    unsigned types = walk_types(&(Walk){.root = schema.root}, schema.node);
    return types ? types : TYPE_ANY;
}

static const Json *own_child(const Walk *walk, const Json *node) {
    if (!walk->key.bytes) {
        return json_get(node, "prefixItems") ? &anything : json_get(node, "items");
    }
    const Json *property = member(json_get(node, "properties"), walk->key);
    const Json *others = json_get(node, "additionalProperties");
    return property || !json_is(others, JSON_OBJECT) ? property : others;
}

static void walk_children(Walk *walk, const Json *node) {
    if (!json_is(node, JSON_OBJECT) || ++walk->visits > MOST_VISITS) {
        return;
    }
    const Json *child = own_child(walk, node);
    if (child) {
        // Which branch of a union the model means is not known yet.
        bool differs = walk->found && schema_types((Schema){walk->root, walk->found}) !=
                                          schema_types((Schema){walk->root, child});
        bool has_parts = walk->found && walk->found != child &&
                         schema_types((Schema){walk->root, child}) & (TYPE_ARRAY | TYPE_OBJECT);
        walk->found = differs || has_parts ? &anything : child;
    }
    walk_children(walk, referent(walk->root, node));
    for (size_t i = 0; i < COUNT_OF(combiners); i++) {
        const Json *list = json_get(node, combiners[i]);
        for (size_t j = 0; json_is(list, JSON_ARRAY) && j < list->count; j++) {
            walk_children(walk, &list->items[j]);
        }
    }
}

Schema schema_property(Schema object, Slice key) {
    Walk walk = {.root = object.root, .key = key};
    walk_children(&walk, object.node);
    return (Schema){object.root, walk.found};
}

Schema schema_items(Schema array) {
    return schema_property(array, (Slice){0});
}
