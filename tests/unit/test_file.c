// Paths and files. The tests run in a scratch folder and must leave it empty.
#include <stdlib.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/file.h"
#include "support/unit.h"

static void names_cannot_leave_their_folder(void **state) {
    (void)state;
    const char *const inside[] = {"a", "a/b.json", ".hidden", "a..b", "...", "caf\xC3\xA9 1"};
    const char *const outside[] = {"",       "/a",   "..",   "../a", "a/..",
                                   "a/../b", "a\\b", "a\nb", "\x7F"};
    for (size_t i = 0; i < COUNT_OF(inside); i++) {
        assert_true(path_is_contained(slice_of(inside[i])));
    }
    for (size_t i = 0; i < COUNT_OF(outside); i++) {
        assert_false(path_is_contained(slice_of(outside[i])));
    }
    assert_false(path_is_contained((Slice){"..\0a", 4}));
}

static void paths_are_never_cut(void **state) {
    (void)state;
    Path path;
    Error error;
    assert_ok(path_format(&path, &error, "%0*d", PATH_MAX - 3, 0), &error);
    assert_ok(path_format(&path, &error, "a/%s", path.text), &error);
    assert_int_equal(strlen(path.text), PATH_MAX - 1);
    assert_false(path_format(&path, &error, "%sx", path.text));
    assert_non_null(strstr(error.message, "too long"));
}

static void files_are_replaced_whole(void **state) {
    (void)state;
    Budget budget;
    Error error;
    budget_init(&budget, MIB);
    Buffer read = {.budget = &budget};
    assert_ok(folder_create("a//b/", &error) && folder_create("a/b", &error), &error);
    assert_ok(file_write_atomically("a/b/file", slice_of("the old contents"), &error), &error);
    assert_ok(file_write_atomically("a/b/file", slice_of("\xEF\xBB\xBFnew"), &error), &error);
    assert_true(path_is_file("a/b/file") && !path_is_file("a") && !path_is_folder("a/b/file"));

    assert_ok(file_read_all("a/b/file", 6, &read, &error), &error);
    assert_ok(file_read_text("a/b/file", 6, &read, &error), &error);
    assert_string_equal(read.bytes, "\xEF\xBB\xBFnewnew");
    assert_false(file_read_all("a/b/file", 5, &read, &error));
    assert_string_equal(error.message, "a/b/file: larger than the limit of 5 bytes");

    assert_false(file_write_atomically("a/b", slice_of("a folder is in the way"), &error));
    assert_false(folder_create("a/b/file/c", &error));
    assert_false(file_read_all("a", MIB, &read, &error));
    assert_false(file_read_all("absent", MIB, &read, &error));
    assert_int_equal(error.code, ERROR_NOT_FOUND);
    assert_true(unlink("a/b/file") == 0 && rmdir("a/b") == 0 && rmdir("a") == 0);
    buffer_free(&read);
}

static void streams_are_read_up_to_the_limit(void **state) {
    (void)state;
    Budget budget;
    Error error;
    budget_init(&budget, MIB);
    Buffer read = {.budget = &budget};
    int ends[2];
    Path path;
    assert_int_equal(pipe(ends), 0);
    assert_ok(file_write(ends[1], "the pipe", slice_of("piped"), &error), &error);
    close(ends[1]);
    assert_ok(path_format(&path, &error, "/dev/fd/%d", ends[0]), &error);
    assert_ok(file_read_text(path.text, 5, &read, &error), &error);
    close(ends[0]);
    assert_string_equal(read.bytes, "piped");

    assert_false(file_read_all("/dev/zero", 100 * KIB, &read, &error));
    assert_int_equal(error.code, ERROR_INVALID);
    assert_false(file_read_all("/dev/zero", GIB, &read, &error));
    assert_int_equal(error.code, ERROR_MEMORY);
    buffer_free(&read);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_cannot_leave_their_folder),
        cmocka_unit_test(paths_are_never_cut),
        cmocka_unit_test(files_are_replaced_whole),
        cmocka_unit_test(streams_are_read_up_to_the_limit),
    };
    char scratch[] = "/tmp/apus-test-XXXXXX";
    if (!mkdtemp(scratch) || chdir(scratch) != 0) {
        return 1;
    }
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    return failures || rmdir(scratch) != 0;
}
