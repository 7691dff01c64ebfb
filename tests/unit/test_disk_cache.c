// The prompt cache on disk. Each request goes to a new engine, as after a restart, and its answer
// is checked against a cold one.
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/random.h"
#include "engine/cache/disk_folder.h"
#include "support/engine_rig.h"
#include "support/unit.h"

enum {
    LENGTH = 300,
    WHOLE_PAGES = 256, // Of those tokens.
};

static Error error;
static ModelKind kind;
static Path parent;
static Path folder;
static RigOptions options;
static size_t warnings;

static void start_afresh(ModelKind next) {
    static size_t made;
    kind = next;
    assert_ok(path_format(&parent, &error, "%s/%zu/new", rig_checkpoints[kind].root.text, made++) &&
                  path_format(&folder, &error, "%s/" DISK_FOLDER_NAME, parent.text),
              &error);
    options = (RigOptions){.engine.cache_folder = parent.text};
}

static size_t ask_of(Rig *rig, uint64_t seed, size_t length) {
    static int32_t tokens[RIG_CONTEXT];
    invent_tokens(tokens, length, seed);
    JobRequest request = rig_request(tokens, length, 3);
    Rig cold;
    rig_load(&cold, kind, options);
    size_t cached = rig_ask(rig, &cold, &request).cached;
    rig_close(&cold);
    return cached;
}

// Returns how many tokens were cached.
static size_t ask(uint64_t seed, size_t length) {
    Rig rig;
    rig_open(&rig, kind, options);
    size_t cached = ask_of(&rig, seed, length);
    rig_close(&rig);
    warnings = rig.warnings;
    return cached;
}

// A model that can rewind has no use for a partial page.
static size_t full_hit(void) {
    return kind == KIND_PLAIN ? WHOLE_PAGES : LENGTH - 1;
}

static glob_t list_files(void) {
    Path pattern;
    glob_t files = {0};
    assert_ok(path_format(&pattern, &error, "%s/*", folder.text), &error);
    glob(pattern.text, 0, NULL, &files);
    return files;
}

static struct stat status_of(const char *path) {
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    return status;
}

static size_t size_of_files(void) {
    glob_t files = list_files();
    size_t size = 0;
    for (size_t i = 0; i < files.gl_pathc; i++) {
        size += (size_t)status_of(files.gl_pathv[i]).st_size;
    }
    globfree(&files);
    return size;
}

static void a_restart_keeps_the_cache(void **state) {
    (void)state;
    for (ModelKind next = 0; next < KIND_COUNT; next++) {
        start_afresh(next);
        assert_int_equal(ask(1, LENGTH), 0);
        size_t size = size_of_files();
        options.prefill_size = 7;
        assert_int_equal(ask(1, LENGTH), full_hit());
        assert_int_equal(size_of_files(), size);
        assert_int_equal(ask(1, 600), full_hit());
        assert_in_range(size_of_files(), size + 1, 3 * size); // It wrote only what it added.
        assert_int_equal(ask(2, LENGTH), 0);
        assert_int_equal(warnings, 0);
    }
}

static void a_read_goes_on_from_what_memory_has(void **state) {
    (void)state;
    for (ModelKind next = 0; next < KIND_COUNT; next++) {
        start_afresh(next);
        ask(1, LENGTH);
        Rig rig;
        rig_open(&rig, kind, options);
        ask_of(&rig, 1, 100);
        assert_int_equal(ask_of(&rig, 1, LENGTH), full_hit());
        rig_close(&rig);
    }
}

static void requests_that_arrive_together_read_once(void **state) {
    (void)state;
    start_afresh(KIND_RECURRENT);
    ask(1, LENGTH);
    int32_t tokens[LENGTH];
    invent_tokens(tokens, LENGTH, 1);
    JobRequest request = rig_request(tokens, LENGTH, 3);
    Rig rig;
    rig_open(&rig, kind, options);
    Job *jobs[8];
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        jobs[i] = engine_submit(rig.engine, &request, &error);
        assert_ok(jobs[i], &error);
    }
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        Answer answer;
        assert_ok(read_answer(jobs[i], SIZE_MAX, &answer, &error), &error);
        assert_int_equal(answer.cached, full_hit());
    }
    assert_int_equal(rig_await_idle(&rig).disk_hits, 1);
    rig_close(&rig);
}

static void only_the_user_can_reach_it(void **state) {
    (void)state;
    start_afresh(KIND_RECURRENT);
    assert_ok(folder_create(folder.text, &error), &error);
    assert_int_equal(chmod(folder.text, 0777), 0);
    ask(1, LENGTH);
    assert_int_equal(status_of(folder.text).st_mode & 0777, 0700);
    glob_t files = list_files();
    assert_int_equal(files.gl_pathc, WHOLE_PAGES / 64 + 1);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        assert_int_equal(status_of(files.gl_pathv[i]).st_mode & 0777, 0600);
    }
    globfree(&files);
}

static void other_bits_are_a_miss(void **state) {
    (void)state;
    start_afresh(KIND_WINDOW);
    ask(1, LENGTH);
    options.kv_bits = 32;
    assert_int_equal(ask(1, LENGTH), 0);
    options.kv_bits = 16;
    assert_int_equal(ask(1, LENGTH), full_hit());

    // Even a change that keeps the file's size and its time of modification.
    Path weights;
    assert_ok(
        path_format(&weights, &error, "%s/model.safetensors", rig_checkpoints[kind].folder.text),
        &error);
    struct stat before = status_of(weights.text);
    int file = open(weights.text, O_WRONLY);
    assert_int_equal(pwrite(file, "x", 1, before.st_size - 4), 1);
    assert_int_equal(futimens(file, (struct timespec[]){before.st_atim, before.st_mtim}), 0);
    close(file);
    assert_int_equal(ask(1, LENGTH), 0);
}

static void flip_bit(const char *path, off_t place) {
    int file = open(path, O_RDWR);
    char byte;
    assert_int_equal(pread(file, &byte, 1, place), 1);
    byte ^= 1;
    assert_int_equal(pwrite(file, &byte, 1, place), 1);
    close(file);
}

static void damage_a_file(size_t way, Random *random) {
    glob_t files = list_files();
    size_t index = random_below(random, files.gl_pathc);
    const char *path = files.gl_pathv[index];
    off_t size = status_of(path).st_size;
    off_t place = (off_t)random_below(random, (uint64_t)size);
    const off_t bytes[] = {place, size - 1, 0,
                           12,    20,       48}; // The last four are the header's fields.
    if (way < COUNT_OF(bytes)) {
        flip_bit(path, bytes[way]);
    } else if (way == COUNT_OF(bytes)) {
        assert_int_equal(truncate(path, place), 0);
    } else {
        assert_int_equal(rename(files.gl_pathv[(index + 1) % files.gl_pathc], path), 0);
    }
    globfree(&files);
}

static void a_damaged_file_costs_one_miss(void **state) {
    (void)state;
    Random random = {.seed = 1};
    for (ModelKind next = 0; next < KIND_COUNT; next++) {
        start_afresh(next);
        ask(1, LENGTH);
        for (size_t way = 0; way < 7; way++) {
            damage_a_file(way, &random);
            assert_in_range(ask(1, LENGTH), 0, full_hit() - 1);
            assert_int_equal(warnings, 1);
            assert_int_equal(ask(1, LENGTH), full_hit());
        }
        damage_a_file(7, &random);
        assert_in_range(ask(1, LENGTH), 0, full_hit() - 1);
    }
}

static void files_may_vanish_at_any_time(void **state) {
    (void)state;
    start_afresh(KIND_RECURRENT);
    ask(1, LENGTH);
    Rig rig;
    rig_open(&rig, kind, options);
    glob_t files = list_files();
    for (size_t i = 0; i < files.gl_pathc; i++) {
        assert_int_equal(remove(files.gl_pathv[i]), 0);
    }
    globfree(&files);
    assert_int_equal(rmdir(folder.text), 0);
    assert_int_equal(ask_of(&rig, 1, LENGTH), 0);
    rig_close(&rig);
    assert_int_equal(ask(1, LENGTH), full_hit());
}

static void a_full_disk_costs_a_miss(void **state) {
    (void)state;
    start_afresh(KIND_RECURRENT);
    struct rlimit roomy;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &roomy), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, roomy.rlim_max}), 0);
    Rig rig;
    rig_open(&rig, kind, options);
    ask_of(&rig, 1, LENGTH);
    ask_of(&rig, 2, LENGTH);
    size_t from_memory = ask_of(&rig, 1, LENGTH);
    rig_close(&rig);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &roomy), 0);
    assert_int_equal(from_memory, LENGTH - 1);
    assert_int_equal(rig.warnings, 1);
    assert_int_equal(size_of_files(), 0);
    assert_int_equal(ask(1, LENGTH), 0);
    assert_int_equal(ask(1, LENGTH), full_hit());
}

static void the_cap_takes_the_ends_of_what_is_oldest(void **state) {
    (void)state;
    start_afresh(KIND_PLAIN);
    ask(1, LENGTH);
    size_t page = size_of_files() / 4;
    options.engine.cache_size = 10 * page;
    ask(2, LENGTH);
    ask(1, LENGTH);
    ask(3, LENGTH);
    assert_int_equal(size_of_files(), 10 * page);
    assert_int_equal(ask(1, LENGTH), WHOLE_PAGES);
    assert_int_equal(ask(2, LENGTH), WHOLE_PAGES / 2);
    ask(4, 1200);
    assert_int_equal(ask(4, 1200), 10 * 64);
}

static void the_cap_counts_every_file(void **state) {
    (void)state;
    start_afresh(KIND_WINDOW);
    ask(1, LENGTH);
    size_t cap = size_of_files() * 3 / 2;
    Path stranger;
    assert_ok(path_format(&stranger, &error, "%s/notes", folder.text) &&
                  file_write_atomically(stranger.text, slice_of(""), &error),
              &error);
    assert_int_equal(truncate(stranger.text, (off_t)cap / 4), 0);

    // Two models use the folder at once.
    options.engine.cache_size = cap;
    Rig rigs[KIND_COUNT];
    rig_open(&rigs[KIND_PLAIN], KIND_PLAIN, options);
    rig_open(&rigs[KIND_RECURRENT], KIND_RECURRENT, options);
    for (uint64_t seed = 0; seed < 6; seed++) {
        kind = seed % 2 ? KIND_PLAIN : KIND_RECURRENT;
        ask_of(&rigs[kind], seed, 200);
    }
    rig_close(&rigs[KIND_PLAIN]);
    rig_close(&rigs[KIND_RECURRENT]);
    assert_in_range(size_of_files(), cap / 2, cap);

    options.engine.cache_size = 1;
    ask(1, LENGTH);
    assert_int_equal(size_of_files(), cap / 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_restart_keeps_the_cache),
        cmocka_unit_test(a_read_goes_on_from_what_memory_has),
        cmocka_unit_test(requests_that_arrive_together_read_once),
        cmocka_unit_test(only_the_user_can_reach_it),
        cmocka_unit_test(other_bits_are_a_miss),
        cmocka_unit_test(a_damaged_file_costs_one_miss),
        cmocka_unit_test(files_may_vanish_at_any_time),
        cmocka_unit_test(a_full_disk_costs_a_miss),
        cmocka_unit_test(the_cap_takes_the_ends_of_what_is_oldest),
        cmocka_unit_test(the_cap_counts_every_file),
    };
    return cmocka_run_group_tests(tests, rig_set_up, rig_tear_down);
}
