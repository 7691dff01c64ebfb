// What Apus asks of Linux about memory, processors and time.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SYSTEM_HUGE_PAGE ((size_t)2 << 20)

size_t system_page_size(void);
// Zeroed pages, huge where the size allows. NULL if the system refuses.
void *system_map(size_t size);
void system_unmap(void *memory, size_t size);

// Hands the system what the C library has kept of freed blocks.
void system_trim_heap(void);
// As far as it may go. The usual 1,024 open files are too few for both shards and connections.
void system_raise_file_limit(void);

// Bytes of this process that are in RAM.
size_t system_resident_memory(void);
// The most that a process has had there.
size_t system_peak_memory_of(int process);
size_t system_total_memory(void);
// The same, within the container's limit.
size_t system_usable_memory(void);
// Bytes of the whole machine that are swapped out.
size_t system_swap_used(void);
// Bytes that could be used without swapping, within the container's limit. Page cache counts as
// free.
size_t system_free_memory(void);
// What a program that has allocated nothing yet should allow for its own code and libraries. It is
// the same from run to run, unless they are unusually large.
size_t system_program_size(void);
// Resident memory that a GPU's driver has taken for good. Plans count it, so the program's size
// leaves it out.
void system_note_driver(size_t size);
size_t system_driver_size(void);
// Physical cores that this process may run on, within the container's quota.
size_t system_core_count(void);
#if defined(__aarch64__)
typedef struct {
    bool dot_product, i8mm;
} ArmFeatures;

ArmFeatures system_arm_features(void);
#endif
// Whether one is plugged in, with or without a driver.
bool system_has_nvidia_card(void);

// Takes part of a file out of the page cache, once we hold our own copy of it.
void system_drop_cached(int descriptor, size_t offset, size_t size);

// Seconds on a clock that never goes back.
double system_seconds(void);
// Unpredictable bits, for seeds and ids.
uint64_t system_entropy(void);

// Sleeps while `*word == expected`, and may return early.
void system_wait(atomic_uint *word, unsigned expected);
void system_wake_all(atomic_uint *word);
