// The expert store beside the same experts packed from memory.
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backend/cpu/cpu.h"
#include "base/checked.h"
#include "base/file.h"
#include "base/random.h"
#include "models/expert_store.h"
#include "models/matrix_runs.h"
#include "support/unit.h"

#define BANKS 4
#define MAX_EXPERTS 70
#define SHARDS 2

typedef struct {
    WeightFormat format;
    size_t count;
    size_t width;
    size_t hidden;
} BankShape;

// Two banks share a block size. The first has more experts than the staging holds.
static const BankShape SMALL[BANKS] = {
    {{ENCODING_AFFINE, SCALAR_BF16, 4, 32}, MAX_EXPERTS, 160, 96},
    {{ENCODING_AFFINE, SCALAR_F16, 8, 64}, 9, 64, 128},
    {{ENCODING_FLOAT, SCALAR_BF16, 0, 0}, 5, 72, 40},
    {{ENCODING_AFFINE, SCALAR_BF16, 4, 32}, 20, 160, 96},
};

typedef struct {
    Path path;
    Buffer bytes;
    Tensor tensor; // The whole file, from which the others are cut.
} Shard;

typedef struct {
    Budget budget;
    Arena arena;
    Backend *backend;
    Random random;
    char folder[32];
    Shard shards[SHARDS];
    ExpertBank banks[BANKS]; // With their blocks, as the reference.
    StoredBank stored[BANKS];
    size_t bank_count;
    ExpertStore *store;
    Error error;
} Fixture;

static void *take(Fixture *f, size_t size) {
    void *memory = arena_alloc(&f->arena, size, &f->error);
    assert_ok(memory, &f->error);
    return memory;
}

// Random bytes in a random shard, at any alignment.
static const Tensor *add_tensor(Fixture *f, size_t size, const uint8_t **bytes) {
    uint8_t *contents = take(f, size + 8);
    *bytes = contents;
    if (size == 0) {
        return NULL;
    }
    for (size_t i = 0; i < size; i += 8) {
        uint64_t word = random_next(&f->random);
        memcpy(contents + i, &word, 8);
    }
    Shard *shard = &f->shards[random_below(&f->random, SHARDS)];
    buffer_append(&shard->bytes, "padding", random_below(&f->random, 8));
    Tensor *tensor = take(f, sizeof *tensor);
    *tensor = shard->tensor;
    tensor->offset = shard->bytes.length;
    tensor->size = size;
    buffer_append(&shard->bytes, (const char *)contents, size);
    return tensor;
}

static void add_stack(Fixture *f, const ExpertBank *bank, size_t which) {
    const Matrix *shape = &bank->matrices[which];
    size_t sizes[] = {shape->rows * stored_weight_bytes(shape),
                      shape->rows * stored_scale_bytes(shape),
                      shape->rows * stored_bias_bytes(shape)};
    const Tensor *tensors[3];
    const uint8_t *bytes[3];
    for (size_t i = 0; i < 3; i++) {
        tensors[i] = add_tensor(f, bank->count * sizes[i], &bytes[i]);
    }
    StoredMatrix *stored = take(f, bank->count * sizeof *stored);
    for (size_t i = 0; i < bank->count; i++) {
        stored[i] = (StoredMatrix){tensors[0], tensors[1], tensors[2], i * shape->rows};
        Matrix matrix = expert_matrix(bank, (char *)bank->blocks + i * bank->block_size, which);
        StoredRows rows = {0, shape->rows, bytes[0] + i * sizes[0], bytes[1] + i * sizes[1],
                           bytes[2] + i * sizes[2]};
        f->backend->load_rows(f->backend, &matrix, &rows);
    }
    f->stored[bank->index].stored[which] = stored;
}

static void add_bank(Fixture *f, const BankShape *shape) {
    ExpertBank *bank = &f->banks[f->bank_count];
    *bank = (ExpertBank){.count = shape->count, .index = f->bank_count++};
    for (size_t which = 0; which < EXPERT_MATRICES; which++) {
        bool is_down = which == EXPERT_DOWN;
        bank->matrices[which] = (Matrix){.format = shape->format,
                                         .rows = is_down ? shape->width : shape->hidden,
                                         .columns = is_down ? shape->hidden : shape->width};
        bank->offsets[which] = bank->block_size;
        bank->block_size += f->backend->matrix_size(&bank->matrices[which]);
    }
    bank->blocks = f->backend->alloc(f->backend, bank->count * bank->block_size, &f->error);
    assert_ok(bank->blocks, &f->error);
    f->stored[bank->index].bank = bank;
    for (size_t which = 0; which < EXPERT_MATRICES; which++) {
        add_stack(f, bank, which);
    }
}

static void write_in_place(Fixture *f, const Shard *shard) {
    int file = open(shard->path.text, O_WRONLY);
    assert_ok(file_write(file, shard->path.text, buffer_slice(&shard->bytes), &f->error),
              &f->error);
    close(file);
}

static void write_anew(Fixture *f, const Shard *shard) {
    assert_ok(file_write_atomically(shard->path.text, buffer_slice(&shard->bytes), &f->error),
              &f->error);
}

static void set_up(Fixture *f, const BankShape *shapes, size_t count) {
    *f = (Fixture){.arena = {.budget = &f->budget}, .folder = "/tmp/apus-experts-XXXXXX"};
    budget_init(&f->budget, GIB);
    f->backend = cpu_backend_create(&f->budget, NULL, 2, &f->error);
    assert_ok(f->backend, &f->error);
    assert_non_null(mkdtemp(f->folder));
    for (size_t i = 0; i < SHARDS; i++) {
        Shard *shard = &f->shards[i];
        assert_ok(path_format(&shard->path, &f->error, "%s/shard-%zu", f->folder, i), &f->error);
        shard->bytes.budget = &f->budget;
        shard->tensor = (Tensor){.name = "experts",
                                 .path = shard->path.text,
                                 .descriptor = open(shard->path.text, O_RDWR | O_CREAT, 0600)};
    }
    for (size_t i = 0; i < count; i++) {
        add_bank(f, &shapes[i]);
    }
    for (size_t i = 0; i < SHARDS; i++) {
        write_in_place(f, &f->shards[i]);
    }
}

static void tear_down(Fixture *f) {
    expert_store_free(f->store);
    for (size_t i = 0; i < SHARDS; i++) {
        close(f->shards[i].tensor.descriptor);
        unlink(f->shards[i].path.text);
        buffer_free(&f->shards[i].bytes);
    }
    assert_int_equal(rmdir(f->folder), 0);
    for (size_t i = 0; i < f->bank_count; i++) {
        f->backend->release(f->backend, f->banks[i].blocks);
    }
    f->backend->destroy(f->backend);
    arena_free(&f->arena);
    assert_int_equal(budget_left(&f->budget), GIB);
}

// The cache holds `percent` of the experts.
static void open_store(Fixture *f, size_t percent) {
    expert_store_free(f->store);
    f->store = expert_store_create(&f->budget, f->backend, f->stored, f->bank_count, &f->error);
    assert_ok(f->store, &f->error);
    size_t least = expert_store_least_cache(f->store);
    size_t size = least + (expert_store_most_cache(f->store) - least) * percent / 100;
    assert_int_equal(expert_store_reserve_cache(f->store, least - 1, &f->error), 0);
    size_t left = budget_left(&f->budget);
    size_t cost = expert_store_reserve_cache(f->store, size, &f->error);
    assert_in_range(cost, least, size);
    assert_ok(expert_store_open(f->store, &(Log){0}, &f->error), &f->error);
    assert_int_equal(left - budget_left(&f->budget), cost);
}

typedef struct {
    const ExpertBank *bank;
    uint32_t experts[MAX_EXPERTS];
    uint32_t uses[MAX_EXPERTS];
    size_t count;
} Wanted;

static Wanted run_of(const ExpertBank *bank, size_t first, size_t count, uint32_t uses) {
    Wanted wanted = {.bank = bank, .count = count};
    for (size_t i = 0; i < count; i++) {
        wanted.experts[i] = (uint32_t)(first + i);
        wanted.uses[i] = uses;
    }
    return wanted;
}

static Wanted random_request(Fixture *f) {
    Wanted wanted = {.bank = &f->banks[random_below(&f->random, f->bank_count)]};
    size_t odds = 1 + random_below(&f->random, 10);
    for (uint32_t expert = 0; expert < wanted.bank->count; expert++) {
        if (random_below(&f->random, odds) == 0) {
            wanted.experts[wanted.count] = expert;
            wanted.uses[wanted.count++] = 1 + (uint32_t)random_below(&f->random, 3);
        }
    }
    return wanted;
}

// Checks whatever is handed out, and unless the store reports a failure, that it was everything.
static bool serve(Fixture *f, Wanted wanted) {
    const ExpertBank *bank = wanted.bank;
    ExpertSource *source = expert_store_source(f->store);
    bool is_due[MAX_EXPERTS] = {0};
    for (size_t i = 0; i < wanted.count; i++) {
        is_due[wanted.experts[i]] = true;
    }
    source->request(source, bank, wanted.experts, wanted.uses, wanted.count);
    size_t most = 1 + random_below(&f->random, MAX_EXPERTS);
    ReadyExpert ready[MAX_EXPERTS];
    size_t given = 0;
    for (size_t count; (count = source->next(source, ready, most)); given += count) {
        assert_in_range(count, 1, most);
        for (size_t i = 0; i < count; i++) {
            assert_true(is_due[ready[i].expert]);
            is_due[ready[i].expert] = false;
            const char *resident = (char *)bank->blocks + ready[i].expert * bank->block_size;
            assert_true(memcmp(ready[i].block, resident, bank->block_size) == 0);
        }
    }
    bool ok = expert_store_check(f->store, &f->error);
    assert_int_equal(given == wanted.count, ok);
    return ok;
}

// Each miss is read once.
static size_t misses_of(Fixture *f, Wanted wanted) {
    ExpertStats before = expert_store_stats(f->store);
    assert_ok(serve(f, wanted), &f->error);
    ExpertStats after = expert_store_stats(f->store);
    size_t misses = after.misses - before.misses;
    size_t size = 0;
    for (size_t which = 0; which < EXPERT_MATRICES; which++) {
        size += matrix_stored_size(&wanted.bank->matrices[which]);
    }
    assert_int_equal(after.hits - before.hits + misses, wanted.count);
    assert_int_equal(after.bytes_read - before.bytes_read, misses * size);
    return misses;
}

static void random_requests_give_the_resident_bytes(void **state) {
    (void)state;
    Fixture f;
    set_up(&f, SMALL, BANKS);
    const size_t percents[] = {0, 3, 25, 70, 100};
    for (size_t i = 0; i < COUNT_OF(percents); i++) {
        open_store(&f, percents[i]);
        for (size_t round = 0; round < 40; round++) {
            misses_of(&f, random_request(&f));
        }
    }
    for (const ExpertBank *bank = f.banks; bank < f.banks + BANKS; bank++) {
        misses_of(&f, run_of(bank, 0, bank->count, 1));
    }
    for (const ExpertBank *bank = f.banks; bank < f.banks + BANKS; bank++) {
        assert_int_equal(misses_of(&f, run_of(bank, 0, bank->count, 1)), 0);
    }
    tear_down(&f);
}

static void an_expert_may_be_larger_than_the_staging(void **state) {
    (void)state;
    Fixture f;
    set_up(&f, &(BankShape){{ENCODING_FLOAT, SCALAR_F32, 0, 0}, 1, 2000, 1500}, 1);
    open_store(&f, 0);
    assert_int_equal(misses_of(&f, run_of(f.banks, 0, 1, 1)), 1);
    tear_down(&f);
}

static void favourites_outlast_a_prefill_but_not_new_habits(void **state) {
    (void)state;
    Fixture f;
    set_up(&f, &SMALL[3], 1);
    open_store(&f, 23); // Four experts.
    Wanted favourites = run_of(f.banks, 3, 4, 1);
    for (size_t step = 0; step < 1000; step++) {
        assert_int_equal(misses_of(&f, favourites), step == 0 ? 4 : 0);
    }
    for (size_t chunk = 0; chunk < 120; chunk++) {
        assert_int_equal(misses_of(&f, run_of(f.banks, 10, 4, 64)), 4);
    }
    assert_int_equal(misses_of(&f, run_of(f.banks, 0, 20, 64)), 16);
    assert_int_equal(misses_of(&f, favourites), 0);

    Wanted habit = run_of(f.banks, 15, 4, 1);
    for (size_t step = 0; step < 120; step++) {
        misses_of(&f, habit);
    }
    assert_int_equal(misses_of(&f, habit), 0);
    tear_down(&f);
}

static void serve_everything(Fixture *f) {
    for (const ExpertBank *bank = f->banks; bank < f->banks + f->bank_count; bank++) {
        misses_of(f, run_of(bank, 0, bank->count, 1));
    }
}

static void expect_failure(Fixture *f, const Shard *shard, const char *cause) {
    assert_false(serve(f, run_of(f->banks, 0, MAX_EXPERTS, 1)));
    assert_int_equal(f->error.code, ERROR_IO);
    assert_ok(strstr(f->error.message, shard->path.text), &f->error);
    assert_ok(strstr(f->error.message, cause), &f->error);
    assert_true(expert_store_check(f->store, &f->error));
}

static void invert(Shard *shard) {
    for (size_t i = 0; i < shard->bytes.length; i++) {
        shard->bytes.bytes[i] = (char)~shard->bytes.bytes[i];
    }
}

static void a_damaged_shard_fails_until_it_is_restored(void **state) {
    (void)state;
    Fixture f;
    set_up(&f, SMALL, BANKS);
    open_store(&f, 30);
    Shard *shard = &f.shards[1];
    const char *path = shard->path.text;
    void (*const writes[])(Fixture *, const Shard *) = {write_in_place, write_anew};
    for (size_t i = 0; i < COUNT_OF(writes); i++) {
        assert_int_equal(truncate(path, 5000), 0);
        expect_failure(&f, shard, "was cut");
        expect_failure(&f, shard, "was cut");
        writes[i](&f, shard);
        serve_everything(&f);

        invert(shard);
        writes[i](&f, shard);
        expect_failure(&f, shard, "replaced");
        invert(shard);
        writes[i](&f, shard);
        serve_everything(&f);
    }
    assert_int_equal(unlink(path), 0);
    serve_everything(&f);
    assert_int_equal(mkfifo(path, 0600), 0);
    expect_failure(&f, shard, "not a regular file");
    write_anew(&f, shard);
    serve_everything(&f);
    tear_down(&f);
}

static void a_request_may_be_left_unfinished(void **state) {
    (void)state;
    Fixture f;
    set_up(&f, SMALL, BANKS);
    open_store(&f, 10);
    ExpertSource *source = expert_store_source(f.store);
    Wanted all = run_of(f.banks, 0, MAX_EXPERTS, 1);
    for (size_t round = 0; round < 10; round++) {
        source->request(source, all.bank, all.experts, all.uses, all.count);
        assert_int_equal(source->next(source, &(ReadyExpert){0}, 1), 1);
        misses_of(&f, random_request(&f));
    }
    source->request(source, all.bank, all.experts, all.uses, all.count);
    tear_down(&f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_requests_give_the_resident_bytes),
        cmocka_unit_test(an_expert_may_be_larger_than_the_staging),
        cmocka_unit_test(favourites_outlast_a_prefill_but_not_new_habits),
        cmocka_unit_test(a_damaged_shard_fails_until_it_is_restored),
        cmocka_unit_test(a_request_may_be_left_unfinished),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
