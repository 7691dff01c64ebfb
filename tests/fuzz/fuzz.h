// What a fuzz target is, and what all of them share. docs/testing.md lists their properties.
#pragma once

#include "base/checked.h"
#include "base/file.h"
#include "base/json.h"
#include "base/random.h"

// One input. Whatever is taken from the arena's budget must be given back, but for the arena's own.
typedef struct {
    Slice input;
    Arena *arena;
    Random random; // Seeded by the input, so that it alone repeats a failure.
    Error *error;
} Trial;

typedef struct {
    const char *name;
    void (*run)(Trial *trial);
    bool takes_json; // Most mutations then keep the input well formed.
    bool has_base64_seeds;
    // Files under tests/, beside fuzz/seeds/NAME.txt. In all of them a line is a seed, an indented
    // line continues one, # begins a comment and ⏎ is a line end.
    const char *more_seeds[3];
} Target;

void fuzz_json(Trial *trial);
void fuzz_safetensors(Trial *trial);
void fuzz_config(Trial *trial);
void fuzz_folder(Trial *trial);
void fuzz_tokenizer(Trial *trial);
void fuzz_text(Trial *trial);
void fuzz_jinja(Trial *trial);
void fuzz_schema(Trial *trial);
void fuzz_reply(Trial *trial);
void fuzz_chat(Trial *trial);
void fuzz_completions(Trial *trial);
void fuzz_messages(Trial *trial);
void fuzz_responses(Trial *trial);
void fuzz_disk(Trial *trial);
void fuzz_conversation(Trial *trial);
void fuzz_sse(Trial *trial);
void fuzz_exif(Trial *trial);
void fuzz_image(Trial *trial);
void fuzz_sound(Trial *trial);
void fuzz_listing(Trial *trial);

#define REQUIRE(holds) ((holds) ? (void)0 : fuzz_fail(#holds, __FILE__, __LINE__))
_Noreturn void fuzz_fail(const char *property, const char *file, int line);

// The error must say something, and must not blame the system for what is the input's fault.
void fuzz_check_refusal(const Error *error);
bool fuzz_is_utf8(Slice text);
// NULL if it is not JSON.
const Json *fuzz_parse(Trial *trial, Slice text);
// Takes a few whole characters from the front of `text`, which is not empty.
Slice fuzz_take_piece(Trial *trial, Slice *text);

// For what a target sets up once, and keeps.
Budget *fuzz_lasting_budget(void);
// A folder that is removed at exit.
const char *fuzz_scratch(void);
// Puts a file there. The path lasts until the next call.
const char *fuzz_write(const char *name, Slice contents);

// Makes one change to a JSON text, and returns its new size. 0 if it is not JSON or grows too long.
size_t fuzz_mutate_json(char *text, size_t size, size_t capacity, Random *random);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
