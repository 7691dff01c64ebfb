// The lesser files of a checkpoint, each a member of the input, beside a good config and weights.
#include <stdio.h>
#include <stdlib.h>

#include "base/json_writer.h"
#include "chat/assistant.h"
#include "checkpoint/checkpoint.h"
#include "fuzz.h"
#include "support/samples.h"

#define SHARD "model-00001-of-00001.safetensors"

static const char *const NAMES[] = {
    "generation_config.json", "tokenizer_config.json",    "special_tokens_map.json",
    "chat_template.json",     "preprocessor_config.json", "processor_config.json",
    CHECKPOINT_INDEX,
};

static TinyCheckpoint tiny;

static void remove_checkpoint(void) {
    tiny_checkpoint_remove(&tiny);
}

static const char *path_of(Trial *trial, const char *name) {
    return arena_printf(trial->arena, trial->error, "%s/%s", tiny.folder.text, name);
}

// Without the files that would win over an index and over a config's template.
static void create_checkpoint(Trial *trial) {
    sample_create_checkpoint(&tiny, "samples/tower.json");
    atexit(remove_checkpoint);
    tiny_checkpoint_edit(&tiny, "chat_template.jinja", NULL);
    REQUIRE(rename(path_of(trial, CHECKPOINT_WEIGHTS), path_of(trial, SHARD)) == 0);
}

static void place(Trial *trial, const char *name, const Json *contents) {
    remove(path_of(trial, name));
    if (contents) {
        Buffer text = {.budget = trial->arena->budget};
        json_write_tree(&(JsonWriter){.out = &text}, NULL, contents);
        REQUIRE(rename(fuzz_write(name, buffer_slice(&text)), path_of(trial, name)) == 0);
        buffer_free(&text);
    }
}

void fuzz_folder(Trial *trial) {
    if (!tiny.root.text[0]) {
        create_checkpoint(trial);
    }
    const Json *files = fuzz_parse(trial, trial->input);
    for (size_t i = 0; i < COUNT_OF(NAMES); i++) {
        place(trial, NAMES[i], json_get(files, NAMES[i]));
    }
    AssistantOptions options = {
        .name = tiny.folder.text,
        .budget = trial->arena->budget,
        .model = {.threads = 1, .device = "cpu", .prefill_size = 8, .image_tokens = 4},
    };
    options.model.towers[MEDIA_IMAGE] = TOWER_REQUIRED;
    Assistant *assistant = assistant_open(&options, trial->error);
    if (!assistant && trial->error->code != ERROR_NOT_FOUND) {
        fuzz_check_refusal(trial->error);
    }
    assistant_close(assistant);
}
