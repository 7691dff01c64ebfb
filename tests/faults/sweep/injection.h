// Counts the calls that can fail, on every thread, and makes one of them do so: allocations, new
// threads, and the opening, reading and writing of files and sockets.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Counts from zero, and fails the call of that number. SIZE_MAX only counts.
void injection_arm(size_t number);
// Stops counting, and returns the count.
size_t injection_disarm(void);
// The function that failed since the last arming, or NULL.
const char *injection_victim(void);
// Where it was called from, to standard error, in a form that addr2line reads.
void injection_print_stack(void);
// The calling thread's own calls are left alone while it plays the client.
void injection_spare_thread(bool is_spared);
