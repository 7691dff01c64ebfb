// apus_fuzz TARGET [LIBFUZZER_ARGUMENT...] runs a target from its seeds, or on the files named.
// Without arguments it lists the targets.
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/base64.h"
#include "fuzz.h"
#include "support/samples.h"

#define TRIAL_MEMORY (256 * MIB)
#define LINE_END "⏎"

static const Target targets[] = {
    {"json", fuzz_json, .takes_json = false},
    {"safetensors", fuzz_safetensors, .takes_json = true},
    {"config", fuzz_config, .takes_json = true,
     .more_seeds = {"samples/mixture.json", "samples/tower.json"}},
    {"folder", fuzz_folder, .takes_json = true},
    {"tokenizer", fuzz_tokenizer, .takes_json = true},
    {"text", fuzz_text, .takes_json = false},
    {"jinja", fuzz_jinja, .takes_json = false,
     .more_seeds = {"samples/template.jinja", "python/jinja_cases/renders.txt",
                    "python/jinja_cases/fails.txt"}},
    {"schema", fuzz_schema, .takes_json = true},
    {"reply", fuzz_reply, .takes_json = false},
    {"chat", fuzz_chat, .takes_json = true, .more_seeds = {"samples/chat.json"}},
    {"completions", fuzz_completions, .takes_json = true,
     .more_seeds = {"samples/completions.json"}},
    {"messages", fuzz_messages, .takes_json = true, .more_seeds = {"samples/messages.json"}},
    {"responses", fuzz_responses, .takes_json = true, .more_seeds = {"samples/responses.json"}},
    {"disk", fuzz_disk, .takes_json = false},
    {"conversation", fuzz_conversation, .takes_json = true},
    {"sse", fuzz_sse, .takes_json = false},
    {"exif", fuzz_exif, .has_base64_seeds = true},
    {"image", fuzz_image, .has_base64_seeds = true},
    {"sound", fuzz_sound, .has_base64_seeds = true},
    {"listing", fuzz_listing, .takes_json = true},
};

static const Target *target;

int LLVMFuzzerRunDriver(int *argc, char ***argv, int (*run)(const uint8_t *data, size_t size));
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    Random random = {.seed = seed};
    bool keeps_form = target->takes_json && random_below(&random, 16) > 0;
    size_t changed = keeps_form ? fuzz_mutate_json((char *)data, size, capacity, &random) : 0;
    return changed > 0 ? changed : LLVMFuzzerMutate(data, size, capacity);
}

static int run(const uint8_t *data, size_t size) {
    Budget budget;
    budget_init(&budget, TRIAL_MEMORY);
    Arena arena = {.budget = &budget};
    Error error = {0};
    Trial trial = {{(const char *)data, size}, &arena, {.seed = XXH3_64bits(data, size)}, &error};
    target->run(&trial);
    arena_free(&arena);
    REQUIRE(atomic_load(&budget.used) == 0);
    return 0;
}

static Slice decode_seed(Arena *arena, Slice text) {
    Error error;
    Slice bytes = text;
    REQUIRE(!target->has_base64_seeds || base64_decode(arena, text, &bytes, &error));
    return bytes;
}

static void write_seed(Arena *arena, Buffer *seed) {
    static size_t count;
    char name[32];
    snprintf(name, sizeof name, "seeds/%zu", count++);
    if (seed->length > 0 && seed->bytes[0] != '#') {
        fuzz_write(name, decode_seed(arena, buffer_slice(seed)));
    }
    buffer_truncate(seed, 0);
}

static void write_seeds(Arena *arena, const char *file) {
    Buffer seed = {.budget = arena->budget};
    for (const char *at = sample_read(arena, file).bytes; *at; at++) {
        if (at[0] == '\n' && at[1] != ' ') {
            write_seed(arena, &seed);
        } else if (strncmp(at, LINE_END, strlen(LINE_END)) == 0) {
            buffer_append_byte(&seed, '\n');
            at += strlen(LINE_END) - 1;
        } else {
            buffer_append_byte(&seed, *at);
        }
    }
    buffer_free(&seed);
}

static char *make_seed_folder(Arena *arena) {
    Error error;
    char *folder = arena_printf(arena, &error, "%s/seeds", fuzz_scratch());
    char *own = arena_printf(arena, &error, "fuzz/seeds/%s.txt", target->name);
    REQUIRE(folder && own && folder_create(folder, &error));
    write_seeds(arena, own);
    for (size_t i = 0; i < COUNT_OF(target->more_seeds) && target->more_seeds[i]; i++) {
        write_seeds(arena, target->more_seeds[i]);
    }
    return folder;
}

static int list_targets(FILE *out) {
    for (size_t i = 0; i < COUNT_OF(targets); i++) {
        fprintf(out, "%s\n", targets[i].name);
    }
    return out == stdout ? EXIT_SUCCESS : EXIT_FAILURE;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's name. The program's objects have a main.
int __wrap_main(int argc, char **argv);

int __wrap_main(int argc, char **argv) {
    for (size_t i = 0; argc > 1 && i < COUNT_OF(targets); i++) {
        target = strcmp(argv[1], targets[i].name) == 0 ? &targets[i] : target;
    }
    if (!target) {
        return list_targets(argc > 1 ? stderr : stdout);
    }
    static Arena arena;
    arena.budget = fuzz_lasting_budget();
    // The arguments close up over the target's name, which leaves room for the seeds.
    memmove(argv + 1, argv + 2, (size_t)(argc - 2) * sizeof *argv);
    if (path_is_file(argv[argc - 1]) && argc > 2) {
        argc--;
    } else {
        argv[argc - 1] = make_seed_folder(&arena);
    }
    return LLVMFuzzerRunDriver(&argc, &argv, run);
}
// NOLINTEND(bugprone-reserved-identifier)
