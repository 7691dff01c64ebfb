// Changed bytes seldom leave JSON well formed, and so seldom reach what reads the tree.
#include "base/json_writer.h"
#include "fuzz.h"

#define LONGEST_TEXT 256

static const char EDGES[] =
    "[null, true, false, 0, 1, 2, 3, -1, 0.5, 63, 64, 65, 255, 256, 1000, 65536, 2147483647,"
    " 2147483648, 4294967296, 9007199254740993, 9223372036854775807, -9223372036854775808,"
    " 18446744073709551616, 1e-320, 1e39, 1e400, \"\", \"\\u0000\", \"é🐦\", [], {}, [[]], [{}]]";

typedef enum {
    CHANGE_EDGE,   // The value becomes one of EDGES.
    CHANGE_BORROW, // It becomes one of the donor's.
    CHANGE_ADD,    // One of the donor's comes before it.
    CHANGE_REMOVE,
    CHANGE_TEXT,
    CHANGE_KEY,
    CHANGE_KINDS,
} Change;

typedef struct {
    JsonWriter json;
    Random *random;
    const Json *edges;
    JsonMember borrowed;
    size_t countdown; // Values to pass before the one that changes.
} Mutation;

static size_t child_count(const Json *value) {
    return value->type >= JSON_ARRAY ? value->count : 0;
}

static JsonMember child(const Json *value, size_t index) {
    return value->type == JSON_OBJECT ? value->members[index]
                                      : (JsonMember){slice_of(""), value->items[index]};
}

static size_t count_descendants(const Json *value) {
    size_t count = child_count(value);
    for (size_t i = 0; i < child_count(value); i++) {
        JsonMember member = child(value, i);
        count += count_descendants(&member.value);
    }
    return count;
}

static JsonMember pick(const Json *root, Random *random) {
    JsonMember member = {slice_of(""), *root};
    while (child_count(&member.value) > 0) {
        member = child(&member.value, random_below(random, member.value.count));
        if (random_below(random, 3) == 0) {
            break;
        }
    }
    return member;
}

static Slice mutate_text(Slice text, char out[LONGEST_TEXT]) {
    size_t size = size_min(text.length, LONGEST_TEXT);
    memcpy(out, text.bytes, size);
    return (Slice){out, LLVMFuzzerMutate((uint8_t *)out, size, LONGEST_TEXT)};
}

static void write_member(JsonWriter *json, JsonMember member, bool has_key) {
    if (has_key) {
        json_write_key(json, member.key);
    }
    json_write_tree(json, NULL, &member.value);
}

static void write_changed(Mutation *mutation, JsonMember member, bool has_key) {
    char text[LONGEST_TEXT];
    Change change = random_below(mutation->random, CHANGE_KINDS);
    if (change == CHANGE_REMOVE) {
        return;
    }
    if (change == CHANGE_ADD) {
        write_member(&mutation->json, mutation->borrowed, has_key);
    } else if (change == CHANGE_BORROW) {
        member.value = mutation->borrowed.value;
    } else if (change == CHANGE_KEY && has_key) {
        member.key = mutate_text(member.key, text);
    } else if (change != CHANGE_EDGE && member.value.type == JSON_STRING) {
        member.value.text = mutate_text(member.value.text, text);
    } else {
        member.value =
            mutation->edges->items[random_below(mutation->random, mutation->edges->count)];
    }
    write_member(&mutation->json, member, has_key);
}

static void write_value(Mutation *mutation, const Json *value) {
    JsonWriter *json = &mutation->json;
    if (child_count(value) == 0) {
        json_write_tree(json, NULL, value);
        return;
    }
    bool is_object = value->type == JSON_OBJECT;
    (is_object ? json_begin_object : json_begin_array)(json, NULL);
    for (size_t i = 0; i < value->count; i++) {
        JsonMember member = child(value, i);
        if (mutation->countdown-- == 0) {
            write_changed(mutation, member, is_object);
            continue;
        }
        if (is_object) {
            json_write_key(json, member.key);
        }
        write_value(mutation, &member.value);
    }
    (is_object ? json_end_object : json_end_array)(json);
}

// An earlier input, which lends its members.
static const Json *find_donor(const Json *root, Slice text, Random *random) {
    static Arena arena;
    static const Json *donor;
    if (!donor || random_below(random, 32) == 0) {
        Error ignored;
        arena_free(&arena);
        arena.budget = fuzz_lasting_budget();
        donor = json_parse(&arena, text, (JsonOptions){0}, &ignored);
    }
    return donor ? donor : root;
}

size_t fuzz_mutate_json(char *text, size_t size, size_t capacity, Random *random) {
    Error ignored;
    Arena arena = {.budget = fuzz_lasting_budget()};
    Buffer out = {.budget = arena.budget};
    const Json *root = json_parse(&arena, (Slice){text, size}, (JsonOptions){0}, &ignored);
    if (root && child_count(root) > 0) {
        Mutation mutation = {{.out = &out}, .random = random};
        mutation.edges = json_parse(&arena, slice_of(EDGES), (JsonOptions){0}, &ignored);
        mutation.borrowed = pick(find_donor(root, (Slice){text, size}, random), random);
        mutation.countdown = random_below(random, count_descendants(root));
        write_value(&mutation, root);
    }
    size_t changed = out.length <= capacity ? out.length : 0;
    memcpy(text, buffer_slice(&out).bytes, changed);
    buffer_free(&out);
    arena_free(&arena);
    return changed;
}
