#include "support/tiny_checkpoint.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "convert/synth.h"
#include "support/unit.h"

static const char llama_config[] =
    "{\"model_type\": \"llama\", \"vocab_size\": 300, \"max_position_embeddings\": 512,"
    " \"hidden_size\": 64, \"intermediate_size\": 64, \"num_hidden_layers\": 2,"
    " \"num_attention_heads\": 2, \"num_key_value_heads\": 2, \"head_dim\": 64,"
    " \"rms_norm_eps\": 1e-5, \"tie_word_embeddings\": false}";

void tiny_checkpoint_create(TinyCheckpoint *tiny) {
    tiny_checkpoint_create_from(tiny, llama_config, SCALAR_F32, 0, 0);
}

void tiny_checkpoint_create_from(TinyCheckpoint *tiny, const char *config, ScalarType type,
                                 size_t bits, size_t group) {
    Error error;
    Path config_path;
    Budget budget;
    budget_init(&budget, GIB);
    assert_ok(path_format(&tiny->root, &error, "%s/apus-XXXXXX", P_tmpdir), &error);
    assert_non_null(mkdtemp(tiny->root.text));
    bool has_towers = strstr(config, "vision_config") || strstr(config, "audio_config");
    SynthOptions synth = {.type = type, .seed = 1, .with_towers = has_towers};
    OutputOptions output = {
        .budget = &budget,
        .folder = tiny->folder.text,
        .format = {bits ? ENCODING_AFFINE : ENCODING_FLOAT, .bits = bits, .group = group}};
    assert_ok(path_format(&tiny->folder, &error, "%s/model", tiny->root.text) &&
                  path_format(&config_path, &error, "%s/config.json", tiny->root.text) &&
                  file_write_atomically(config_path.text, slice_of(config), &error) &&
                  synth_checkpoint(config_path.text, &synth, &output, &error),
              &error);
}

void tiny_checkpoint_edit(const TinyCheckpoint *tiny, const char *name, const char *contents) {
    Error error;
    Path path;
    assert_ok(path_format(&path, &error, "%s/%s", tiny->folder.text, name), &error);
    if (contents) {
        assert_ok(file_write_atomically(path.text, slice_of(contents), &error), &error);
    } else {
        assert_int_equal(remove(path.text), 0);
    }
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
    (void)status;
    (void)type;
    (void)place;
    return remove(path);
}

void tiny_checkpoint_remove(const TinyCheckpoint *tiny) {
    assert_int_equal(nftw(tiny->root.text, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}
