#include "text/grammar/schema/terms.h"

#include <math.h>

#include "base/checked.h"

#define DEEPEST_REFERENCE 64
#define LONGEST_STEP 1024
#define A_SCHEMA (TYPE_OBJECT | TYPE_BOOLEAN)

typedef struct {
    const char *name;
    Types value;   // What it must be. 0 if it cannot be enforced.
    Types subject; // The values that it limits. 0 if terms_add deals with it.
} Keyword;

// Any other is an annotation.
static const Keyword KEYWORDS[] = {
    {"type", TYPE_STRING | TYPE_ARRAY, 0},
    {"$ref", TYPE_STRING, 0},
    {"allOf", TYPE_ARRAY, 0},
    {"anyOf", TYPE_ARRAY, 0},
    {"oneOf", TYPE_ARRAY, 0},
    {"not", A_SCHEMA, 0},
    {"enum", TYPE_ARRAY, TYPE_ANY},
    {"const", TYPE_ANY, TYPE_ANY},
    {"properties", TYPE_OBJECT, TYPE_OBJECT},
    {"required", TYPE_ARRAY, TYPE_OBJECT},
    {"additionalProperties", A_SCHEMA, TYPE_OBJECT},
    {"patternProperties", TYPE_OBJECT, TYPE_OBJECT},
    {"propertyNames", A_SCHEMA, TYPE_OBJECT},
    {"minProperties", TYPE_INTEGER, TYPE_OBJECT},
    {"maxProperties", TYPE_INTEGER, TYPE_OBJECT},
    {"items", A_SCHEMA | TYPE_ARRAY, TYPE_ARRAY},
    {"prefixItems", TYPE_ARRAY, TYPE_ARRAY},
    {"additionalItems", A_SCHEMA, TYPE_ARRAY},
    {"minItems", TYPE_INTEGER, TYPE_ARRAY},
    {"maxItems", TYPE_INTEGER, TYPE_ARRAY},
    {"uniqueItems", TYPE_BOOLEAN, TYPE_ARRAY},
    {"minLength", TYPE_INTEGER, TYPE_STRING},
    {"maxLength", TYPE_INTEGER, TYPE_STRING},
    {"pattern", TYPE_STRING, TYPE_STRING},
    {"format", TYPE_STRING, TYPE_STRING},
    {"minimum", TYPE_NUMBER, TYPE_NUMBER},
    {"maximum", TYPE_NUMBER, TYPE_NUMBER},
    {"exclusiveMinimum", TYPE_NUMBER | TYPE_BOOLEAN, TYPE_NUMBER},
    {"exclusiveMaximum", TYPE_NUMBER | TYPE_BOOLEAN, TYPE_NUMBER},
    {"multipleOf", TYPE_NUMBER, TYPE_NUMBER},
    {"if", 0, 0},
    {"contains", 0, 0},
    {"dependencies", 0, 0},
    {"dependentRequired", 0, 0},
    {"dependentSchemas", 0, 0},
    {"unevaluatedItems", 0, 0},
    {"unevaluatedProperties", 0, 0},
    {"$dynamicRef", 0, 0},
    {"$recursiveRef", 0, 0},
};

static const struct {
    const char *name;
    Types types;
} TYPE_NAMES[] = {
    {"null", TYPE_NULL},     {"boolean", TYPE_BOOLEAN}, {"integer", TYPE_INTEGER},
    {"number", TYPE_NUMBER}, {"string", TYPE_STRING},   {"array", TYPE_ARRAY},
    {"object", TYPE_OBJECT},
};

// NULL for an annotation. A null counts as absent, because some libraries write one for it.
static const Keyword *keyword_of(const JsonMember *member) {
    for (const Keyword *keyword = KEYWORDS; keyword < KEYWORDS + COUNT_OF(KEYWORDS); keyword++) {
        if (*member->key.bytes == *keyword->name && slice_is(member->key, keyword->name)) {
            return json_is_set(&member->value) || keyword->value == TYPE_ANY ? keyword : NULL;
        }
    }
    return NULL;
}

Types type_of(const Json *value) {
    static const Types TYPES[] = {[JSON_NULL] = TYPE_NULL,
                                  [JSON_BOOL] = TYPE_BOOLEAN,
                                  [JSON_STRING] = TYPE_STRING,
                                  [JSON_ARRAY] = TYPE_ARRAY,
                                  [JSON_OBJECT] = TYPE_OBJECT};
    double number;
    if (json_to_double(value, &number)) {
        return isfinite(number) && number == floor(number) ? TYPE_INTEGER : TYPE_FRACTION;
    }
    return TYPES[value->type];
}

static Types read_type(Compiler *compiler, const Json *name) {
    for (size_t i = 0; i < COUNT_OF(TYPE_NAMES); i++) {
        if (json_is_text(name, TYPE_NAMES[i].name)) {
            return TYPE_NAMES[i].types;
        }
    }
    compiler_refuse(compiler, "type",
                    "it must be null, boolean, integer, number, string, array or object");
    return 0;
}

static Types read_types(Compiler *compiler, const Json *names) {
    if (!json_is(names, JSON_ARRAY)) {
        return read_type(compiler, names);
    }
    Types types = 0;
    for (size_t i = 0; i < names->count && builder_spend(compiler->builder, 8); i++) {
        types |= read_type(compiler, &names->items[i]);
    }
    return types;
}

// The types that a `not` rules out.
static Types read_negation(Compiler *compiler, const Json *schema) {
    if (json_is(schema, JSON_BOOL)) {
        return schema->boolean ? TYPE_ANY : 0;
    }
    Types types = TYPE_ANY;
    for (size_t i = 0; i < schema->count && builder_spend(compiler->builder, 32); i++) {
        if (slice_is(schema->members[i].key, "type")) {
            types = read_types(compiler, &schema->members[i].value);
        } else if (keyword_of(&schema->members[i])) {
            compiler_refuse(compiler, "not", "it may only rule out types");
        }
    }
    return types;
}

const Json *member_find(Compiler *compiler, const Json *object, Slice key) {
    if (!json_is(object, JSON_OBJECT) || !builder_spend(compiler->builder, 1 + object->count / 4)) {
        return NULL;
    }
    for (size_t i = 0; i < object->count; i++) {
        if (slice_equal(object->members[i].key, key)) {
            return &object->members[i].value;
        }
    }
    return NULL;
}

static int hex_value(char digit) {
    return digit <= '9' ? digit & 0xF : (digit & 0xF) + 9;
}

// Unescapes one step of a JSON pointer, and returns what follows it.
static const char *read_step(const char *text, char step[LONGEST_STEP], size_t *length) {
    for (*length = 0; *text && *text != '/' && *length < LONGEST_STEP; text++) {
        char byte = *text;
        if (byte == '%' && text[1] && text[2]) {
            byte = (char)(hex_value(text[1]) * 16 + hex_value(text[2]));
            text += 2;
        } else if (byte == '~' && (text[1] == '0' || text[1] == '1')) {
            byte = *++text == '0' ? '~' : '/';
        }
        step[(*length)++] = byte;
    }
    return text;
}

static const Json *item_at(const Json *array, Slice digits) {
    size_t index = 0;
    for (size_t i = 0; i < digits.length; i++) {
        unsigned digit = (unsigned)digits.bytes[i] - '0';
        index = digit <= 9 ? size_add(size_mul(index, 10), digit) : SIZE_MAX;
    }
    return digits.length > 0 && index < array->count ? &array->items[index] : NULL;
}

static const Json *resolve(Compiler *compiler, Slice reference) {
    const Json *target = *reference.bytes == '#' ? compiler->root : NULL;
    const char *rest = reference.bytes + (target != NULL);
    builder_spend(compiler->builder, reference.length);
    while (target && *rest == '/') {
        char bytes[LONGEST_STEP];
        Slice step = {bytes, 0};
        rest = read_step(rest + 1, bytes, &step.length);
        target = json_is(target, JSON_ARRAY) ? item_at(target, step)
                                             : member_find(compiler, target, step);
    }
    if (!target || *rest) {
        builder_refuse(compiler->builder, "%.*s is no JSON pointer into this schema",
                       SLICE_ARGS(reference));
        return NULL;
    }
    return target;
}

static bool has_room(Compiler *compiler, uint32_t count) {
    return count < MOST_TERMS ||
           builder_refuse(compiler->builder, "more than %d schemas apply to one value", MOST_TERMS);
}

static void add_schema(Compiler *compiler, Terms *terms, const Json *schema) {
    for (size_t i = 0; i < terms->schema_count; i++) {
        if (terms->schemas[i] == schema) {
            return;
        }
    }
    if (has_room(compiler, terms->schema_count)) {
        terms->schemas[terms->schema_count++] = schema;
    }
}

static void add_union(Compiler *compiler, Terms *terms, const JsonMember *branches) {
    for (size_t i = 0; i < terms->union_count; i++) {
        if (terms->unions[i] == branches) {
            return;
        }
    }
    if (has_room(compiler, terms->union_count)) {
        terms->unions[terms->union_count++] = branches;
    }
}

static bool check_value(Compiler *compiler, const Keyword *keyword, const Json *value) {
    compiler_blame(compiler, keyword->name);
    if (!keyword->value) {
        return builder_refuse(compiler->builder, "it is not supported");
    }
    if (keyword->value == TYPE_INTEGER &&
        (type_of(value) != TYPE_INTEGER || *value->text.bytes == '-')) {
        return builder_refuse(compiler->builder, "it must be a whole number, and not negative");
    }
    return (keyword->value & type_of(value)) ||
           builder_refuse(compiler->builder, "it cannot be %s", json_describe(value));
}

static void add_at_depth(Compiler *compiler, Terms *terms, const Json *schema, size_t depth);

static void add_structure(Compiler *compiler, Terms *terms, const JsonMember *member,
                          size_t depth) {
    const Json *value = &member->value;
    if (slice_is(member->key, "type")) {
        terms->excluded |= TYPE_ANY & ~read_types(compiler, value);
    } else if (slice_is(member->key, "not")) {
        terms->excluded |= read_negation(compiler, value);
    } else if (slice_is(member->key, "$ref")) {
        add_at_depth(compiler, terms, resolve(compiler, value->text), depth + 1);
    } else if (slice_is(member->key, "allOf")) {
        for (size_t i = 0; i < value->count && builder_ok(compiler->builder); i++) {
            add_at_depth(compiler, terms, &value->items[i], depth + 1);
        }
    } else {
        add_union(compiler, terms, member);
    }
}

static void add_at_depth(Compiler *compiler, Terms *terms, const Json *schema, size_t depth) {
    if (!schema || !builder_spend(compiler->builder, 8)) {
        return;
    }
    if (json_is(schema, JSON_BOOL)) {
        terms->excluded |= schema->boolean ? 0 : TYPE_ANY;
    } else if (!json_is(schema, JSON_OBJECT)) {
        builder_refuse(compiler->builder, "a schema must be an object, not %s",
                       json_describe(schema));
    } else if (depth > DEEPEST_REFERENCE) {
        builder_refuse(compiler->builder, "it refers to itself, or more than %d deep",
                       DEEPEST_REFERENCE);
    }
    const char *outer = compiler->keyword;
    for (size_t i = 0;
         json_is(schema, JSON_OBJECT) && i < schema->count && builder_spend(compiler->builder, 32);
         i++) {
        const Keyword *keyword = keyword_of(&schema->members[i]);
        if (!keyword || !check_value(compiler, keyword, &schema->members[i].value)) {
            continue;
        }
        if (keyword->subject) {
            add_schema(compiler, terms, schema);
        } else {
            add_structure(compiler, terms, &schema->members[i], depth);
        }
    }
    compiler_blame(compiler, outer);
}

void terms_add(Compiler *compiler, Terms *terms, const Json *schema) {
    add_at_depth(compiler, terms, schema, 0);
}

const Json *term_get(const Terms *terms, size_t index, const char *keyword) {
    const Json *value = json_get(terms->schemas[index], keyword);
    return json_is_set(value) || strcmp(keyword, "const") == 0 ? value : NULL;
}

const Json *terms_find(const Terms *terms, const char *keyword) {
    const Json *value = NULL;
    for (size_t i = 0; i < terms->schema_count && !value; i++) {
        value = term_get(terms, i, keyword);
    }
    return value;
}

static double strictest(const Terms *terms, const char *keyword, double (*pick)(double, double),
                        double count) {
    for (size_t i = 0; i < terms->schema_count; i++) {
        double value;
        if (json_to_double(term_get(terms, i, keyword), &value)) {
            count = pick(count, value);
        }
    }
    return count;
}

uint32_t terms_least(const Terms *terms, const char *keyword) {
    return (uint32_t)fmin(strictest(terms, keyword, fmax, 0), GRAMMAR_UNBOUNDED - 1.0);
}

uint32_t terms_most(const Terms *terms, const char *keyword) {
    return (uint32_t)strictest(terms, keyword, fmin, GRAMMAR_UNBOUNDED);
}

Types terms_likely_types(const Terms *terms) {
    Types subjects = 0;
    for (size_t i = 0; i < terms->schema_count && !terms->excluded; i++) {
        for (size_t m = 0; m < terms->schemas[i]->count; m++) {
            const Keyword *keyword = keyword_of(&terms->schemas[i]->members[m]);
            subjects |= keyword ? keyword->subject : 0;
        }
    }
    return subjects ? subjects : TYPE_ANY & ~terms->excluded;
}
