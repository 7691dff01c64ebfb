// Safetensors files written, read back, cut and mutated, and the shards of a synthetic model.
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/random.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/safetensors_writer.h"
#include "convert/quantize.h"
#include "convert/synth.h"
#include "support/unit.h"

static const TensorDeclaration TENSORS[] = {
    {"matrix", TENSOR_F32, 2, {2, 3}},
    {"a \"quoted\": {name}", TENSOR_U32, 1, {2}},
    {"empty", TENSOR_F16, 2, {0, 7}},
    {"scalar", TENSOR_BF16, 0, {0}},
};
static const SafetensorsContents CONTENTS = {TENSORS, COUNT_OF(TENSORS),
                                             &(MetadataEntry){"note", "a\nb"}, 1};
static const char BYTES[] = "abcdefghijklmnopqrstuvwx";
static const char CONFIG[] =
    "{\"model_type\": \"qwen2\", \"hidden_size\": 64, \"intermediate_size\": 96,"
    " \"num_hidden_layers\": 2, \"num_attention_heads\": 2, \"num_key_value_heads\": 1,"
    " \"vocab_size\": 300, \"max_position_embeddings\": 64, \"rms_norm_eps\": 1e-6}";

static Budget budget;
static Error error;
static char root[PATH_MAX];

static Path path_in(const char *folder, const char *name) {
    Path path;
    assert_ok(path_format(&path, &error, "%s/%s", folder, name), &error);
    return path;
}

// Removes a folder with all that it holds, and counts its entries.
static size_t remove_folder(const char *folder) {
    DIR *listing = opendir(folder);
    if (!listing) {
        return 0;
    }
    size_t count = 0;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (entry->d_name[0] != '.') {
            Path path = path_in(folder, entry->d_name);
            remove_folder(path.text);
            unlink(path.text);
            count++;
        }
    }
    closedir(listing);
    rmdir(folder);
    return count;
}

static int set_up(void **state) {
    (void)state;
    budget_init(&budget, 64 * MIB);
    snprintf(root, sizeof root, "%s/apus-checkpoint-XXXXXX", P_tmpdir);
    return mkdtemp(root) ? 0 : -1;
}

static int tear_down(void **state) {
    (void)state;
    remove_folder(root);
    return budget_left(&budget) == budget.limit ? 0 : -1;
}

// Thousands of files are written, so this does not wait for the disk.
static void put_file(const char *path, Slice contents) {
    unlink(path);
    FILE *file = fopen(path, "wb");
    assert_ok(file || error_from_errno(&error, "%s", path), &error);
    assert_int_equal(fwrite(contents.bytes, 1, contents.length, file), contents.length);
    fclose(file);
}

// Each tensor holds the start of BYTES. They are appended a byte at a time, in turns.
static Path write_sample(void) {
    Path path = path_in(root, "sample.safetensors");
    SafetensorsWriter *writer = safetensors_writer_create(&budget, path.text, &CONTENTS, &error);
    assert_ok(writer != NULL, &error);
    for (size_t at = 0; BYTES[at]; at++) {
        for (size_t i = 0; i < COUNT_OF(TENSORS); i++) {
            if (at < tensor_declaration_size(&TENSORS[i])) {
                assert_ok(safetensors_writer_append(writer, i, BYTES + at, 1, &error), &error);
            }
        }
    }
    assert_false(path_is_file(path.text));
    assert_ok(safetensors_writer_finish(writer, &error), &error);
    safetensors_writer_free(writer);
    return path;
}

static void what_is_written_reads_back(void **state) {
    (void)state;
    static const size_t sizes[] = {24, 8, 0, 2};
    Path path = write_sample();
    Checkpoint *checkpoint = checkpoint_open_file(&budget, path.text, &error);
    assert_ok(checkpoint != NULL, &error);
    assert_true(json_is_text(json_get(checkpoint_metadata(checkpoint), "note"), "a\nb"));
    assert_null(checkpoint_find(checkpoint, "absent"));
    char bytes[sizeof BYTES];
    for (size_t i = 0; i < COUNT_OF(TENSORS); i++) {
        const Tensor *tensor = checkpoint_find(checkpoint, TENSORS[i].name);
        assert_int_equal(tensor->type, TENSORS[i].type);
        assert_int_equal(tensor->rank, TENSORS[i].rank);
        assert_memory_equal(tensor->shape, TENSORS[i].shape, sizeof tensor->shape);
        assert_int_equal(tensor->size, sizes[i]);
        assert_ok(tensor_read(tensor, 0, sizes[i], bytes, &error), &error);
        assert_memory_equal(bytes, BYTES, sizes[i]);
        assert_false(tensor_read(tensor, 1, sizes[i], bytes, &error));
        assert_false(tensor_read(tensor, SIZE_MAX, 2, bytes, &error));
    }

    assert_int_equal(truncate(path.text, 10), 0);
    assert_false(tensor_read(checkpoint_find(checkpoint, "matrix"), 0, 24, bytes, &error));
    assert_non_null(strstr(error.message, "ends inside matrix"));
    checkpoint_close(checkpoint);
}

static void an_unfinished_file_leaves_nothing(void **state) {
    (void)state;
    assert_null(safetensors_writer_create(&budget, root, &CONTENTS, &error));
    Path path = path_in(root, "unfinished");
    SafetensorsWriter *writer = safetensors_writer_create(&budget, path.text, &CONTENTS, &error);
    assert_ok(writer != NULL, &error);
    assert_false(safetensors_writer_append(writer, 1, BYTES, 9, &error));
    assert_false(safetensors_writer_finish(writer, &error));
    safetensors_writer_free(writer);
    assert_int_equal(remove_folder(root), 0);
}

// Whatever opens must be readable in full.
static bool opens(const char *path, Slice contents) {
    put_file(path, contents);
    Checkpoint *checkpoint = checkpoint_open_file(&budget, path, &error);
    if (!checkpoint) {
        assert_non_null(strstr(error.message, path));
        return false;
    }
    size_t count;
    const Tensor *tensors = checkpoint_tensors(checkpoint, &count);
    for (size_t i = 0; i < count; i++) {
        char bytes[64];
        assert_in_range(tensors[i].size, 0, sizeof bytes);
        assert_ok(tensor_read(&tensors[i], 0, tensors[i].size, bytes, &error), &error);
    }
    checkpoint_close(checkpoint);
    return true;
}

static void cut_and_mutated_files_fail_cleanly(void **state) {
    (void)state;
    static const char syntax[] = "0123456789-e.,:[]{}\"\\ ";
    Path path = write_sample();
    Buffer file = {.budget = &budget};
    assert_ok(file_read_all(path.text, KIB, &file, &error) && file.length > 0, &error);
    for (size_t length = 0; length < file.length; length++) {
        assert_false(opens(path.text, (Slice){file.bytes, length}));
    }
    Random random = {.seed = 1};
    size_t refused = 0;
    for (size_t round = 0; round < 5000; round++) {
        uint8_t mutant[KIB];
        memcpy(mutant, file.bytes, file.length);
        for (size_t changes = 1 + random_below(&random, 3); changes > 0; changes--) {
            uint64_t draw = random_next(&random);
            mutant[random_below(&random, file.length)] =
                round % 4 ? (uint8_t)syntax[draw % strlen(syntax)] : (uint8_t)draw;
        }
        refused += !opens(path.text, (Slice){(const char *)mutant, file.length});
    }
    assert_in_range(refused, 2500, 4999);
    buffer_free(&file);
}

static bool synthesize(const OutputOptions *options) {
    Path config = path_in(root, "config.json");
    put_file(config.text, slice_of(CONFIG));
    return synth_checkpoint(config.text, &(SynthOptions){.type = SCALAR_BF16}, options, &error);
}

static bool quantize(const OutputOptions *options) {
    return quantize_checkpoint(path_in(root, "source").text, options, &error);
}

static void assert_same_tensors(const char *folder, const char *other_folder) {
    Checkpoint *checkpoint = checkpoint_open(&budget, folder, &error);
    Checkpoint *other = checkpoint_open(&budget, other_folder, &error);
    assert_ok(checkpoint && other, &error);
    size_t count;
    size_t other_count;
    const Tensor *tensors = checkpoint_tensors(checkpoint, &count);
    const Tensor *others = checkpoint_tensors(other, &other_count);
    assert_int_equal(count, other_count);
    for (size_t i = 0; i < count; i++) {
        char bytes[2][16 * KIB];
        assert_string_equal(tensors[i].name, others[i].name);
        assert_in_range(tensors[i].size, 1, sizeof bytes[0]);
        assert_ok(tensor_read(&tensors[i], 0, tensors[i].size, bytes[0], &error), &error);
        assert_ok(tensor_read(&others[i], 0, tensors[i].size, bytes[1], &error), &error);
        assert_memory_equal(bytes[0], bytes[1], tensors[i].size);
    }
    checkpoint_close(checkpoint);
    checkpoint_close(other);
}

static void shards_hold_what_one_file_does(void **state) {
    (void)state;
    Path source = path_in(root, "source");
    Path single = path_in(root, "single");
    Path sharded = path_in(root, "sharded");
    OutputOptions options = {.budget = &budget, .folder = source.text, .shard_size = 20 * KIB};
    assert_ok(synthesize(&options), &error);
    options = (OutputOptions){.budget = &budget,
                              .folder = single.text,
                              .format = {ENCODING_AFFINE, .bits = 4, .group = 32}};
    assert_ok(quantize(&options), &error);
    options.folder = sharded.text;
    options.shard_size = 8 * KIB; // Less than the embedding.
    assert_ok(quantize(&options), &error);
    assert_false(path_is_file(path_in(sharded.text, CHECKPOINT_WEIGHTS).text));
    assert_true(path_is_file(path_in(sharded.text, CHECKPOINT_INDEX).text));
    assert_same_tensors(single.text, sharded.text);
}

static void raise_limit_until_written(bool (*convert)(const OutputOptions *), const char *name,
                                      size_t bits) {
    Path out = path_in(root, name);
    Budget small;
    OutputOptions options = {&small,
                             .folder = out.text,
                             {bits ? ENCODING_AFFINE : ENCODING_FLOAT, .bits = bits, .group = 32},
                             .shard_size = 20 * KIB};
    bool done = false;
    for (size_t limit = 0; !done; limit += KIB + limit / 8) {
        budget_init(&small, limit);
        done = convert(&options);
        assert_ok(done || (error.code == ERROR_MEMORY && !path_is_folder(out.text)), &error);
        assert_int_equal(budget_left(&small), limit);
    }
}

static void running_out_of_memory_leaves_nothing(void **state) {
    (void)state;
    raise_limit_until_written(synthesize, "source", 0);
    raise_limit_until_written(quantize, "out", 8);
}

static void cancelling_leaves_an_empty_folder_empty(void **state) {
    (void)state;
    Path out = path_in(root, "out");
    atomic_bool cancel = true;
    assert_ok(folder_create(out.text, &error), &error);
    assert_false(
        synthesize(&(OutputOptions){.budget = &budget, .folder = out.text, .cancel = &cancel}));
    assert_int_equal(error.code, ERROR_CANCELLED);
    assert_int_equal(rmdir(out.text), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(what_is_written_reads_back, set_up, tear_down),
        cmocka_unit_test_setup_teardown(an_unfinished_file_leaves_nothing, set_up, tear_down),
        cmocka_unit_test_setup_teardown(cut_and_mutated_files_fail_cleanly, set_up, tear_down),
        cmocka_unit_test_setup_teardown(shards_hold_what_one_file_does, set_up, tear_down),
        cmocka_unit_test_setup_teardown(running_out_of_memory_leaves_nothing, set_up, tear_down),
        cmocka_unit_test_setup_teardown(cancelling_leaves_an_empty_folder_empty, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
