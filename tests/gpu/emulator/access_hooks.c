// In the plain build, the kernels are compiled as if for ThreadSanitizer, which makes them report
// each access to memory. These take the place of that sanitizer's library.
#include "gpu/emulator/memory.h"
#include "gpu/emulator/threads.h"

#ifdef ACCESSES_ARE_REPORTED

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses)
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

static inline void report(const void *memory, size_t size, bool writes) {
    if (memory_offset(memory) < MEMORY_ARENA_SIZE) {
        thread_access(memory, size, writes);
    }
}

#define DEFINE_HOOKS(size)                        \
    void __tsan_read##size(const void *memory) {  \
        report(memory, size, false);              \
    }                                             \
    void __tsan_write##size(const void *memory) { \
        report(memory, size, true);               \
    }
DEFINE_HOOKS(1)
DEFINE_HOOKS(2)
DEFINE_HOOKS(4)
DEFINE_HOOKS(8)
DEFINE_HOOKS(16)

void __tsan_read_range(const void *memory, size_t size) {
    report(memory, size, false);
}

void __tsan_write_range(const void *memory, size_t size) {
    report(memory, size, true);
}

void __tsan_init(void) {
}
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)

#endif
