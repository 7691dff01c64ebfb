#include "support/samples.h"

#include "base/checked.h"
#include "support/unit.h"

Slice sample_read(Arena *arena, const char *name) {
    Error error;
    Path path;
    Buffer file = {.budget = arena->budget};
    assert_ok(path_format(&path, &error, "%s/%s", TESTS_FOLDER, name) &&
                  file_read_all(path.text, MIB, &file, &error),
              &error);
    Slice text = {arena_copy(arena, file.bytes, file.length, &error), file.length};
    assert_ok(text.bytes, &error);
    buffer_free(&file);
    return text;
}

void sample_create_checkpoint(TinyCheckpoint *tiny, const char *config_name) {
    Budget budget;
    budget_init(&budget, GIB);
    Arena arena = {.budget = &budget};
    tiny_checkpoint_create_from(tiny, sample_read(&arena, config_name).bytes, SCALAR_BF16, 4, 32);
    tiny_checkpoint_edit(tiny, "chat_template.jinja",
                         sample_read(&arena, "samples/template.jinja").bytes);
    arena_free(&arena);
}
