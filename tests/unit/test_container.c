// What the planner is told of a container. The linker hands it these files in place of Linux's.
#include <stdio.h>
#include <string.h>

#include "base/checked.h"
#include "base/system.h"
#include "support/unit.h"

#define GROUPS "/sys/fs/cgroup"

typedef struct {
    const char *path;
    const char *text;
} File;

static const File *files; // They end with an empty one.

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's name.
FILE *__wrap_fopen(const char *path, const char *mode);

FILE *__wrap_fopen(const char *path, const char *mode) {
    const char *text = NULL;
    if (strcmp(path, "/proc/meminfo") == 0) {
        text = "MemFree: 1024 kB\nMemAvailable: 1048576 kB\n";
    }
    for (const File *file = files; file && file->path; file++) {
        text = strcmp(file->path, path) == 0 ? file->text : text;
    }
    return text ? fmemopen((void *)text, strlen(text), mode) : NULL;
}
// NOLINTEND(bugprone-reserved-identifier)

static void page_cache_counts_as_free(void **state) {
    (void)state;
    static const File unlimited[] = {
        {"/proc/self/cgroup", "0::/\n"}, {GROUPS "/memory.max", "max\n"}, {0}};
    files = unlimited;
    assert_int_equal(system_free_memory(), GIB);
    assert_int_equal(system_usable_memory(), system_total_memory());
}

static void the_tightest_ancestor_limits_memory_and_cores(void **state) {
    (void)state;
    static const File nested[] = {
        {"/proc/self/cgroup", "1:name=systemd:/\n0::/pod/app\n"},
        {GROUPS "/pod/app/memory.max", "900000\n"},
        {GROUPS "/pod/app/cpu.max", "max 100000\n"},
        {GROUPS "/pod/memory.max", "max\n"},
        {GROUPS "/pod/memory.high", "800000\n"},
        {GROUPS "/pod/memory.current", "700000\n"},
        {GROUPS "/pod/memory.stat", "anon 200000\ninactive_file 400000\nactive_file 100000\n"},
        {GROUPS "/pod/cpu.max", "50000 100000\n"},
        {0},
    };
    files = nested;
    assert_int_equal(system_usable_memory(), 800000);
    assert_int_equal(system_free_memory(), 600000);
    assert_int_equal(system_core_count(), 1);
}

static void version_1_groups_limit_them_too(void **state) {
    (void)state;
    static const File old[] = {
        {GROUPS "/memory/memory.stat",
         "hierarchical_memory_limit 800000\ntotal_inactive_file 400000\n"},
        {GROUPS "/memory/memory.usage_in_bytes", "700000\n"},
        {GROUPS "/cpu/cpu.cfs_quota_us", "100000\n"},
        {GROUPS "/cpu/cpu.cfs_period_us", "100000\n"},
        {0},
    };
    files = old;
    assert_int_equal(system_usable_memory(), 800000);
    assert_int_equal(system_free_memory(), 500000);
    assert_int_equal(system_core_count(), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(page_cache_counts_as_free),
        cmocka_unit_test(the_tightest_ancestor_limits_memory_and_cores),
        cmocka_unit_test(version_1_groups_limit_them_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
