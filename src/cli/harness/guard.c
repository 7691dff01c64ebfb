#include "cli/harness/guard.h"

#include "base/checked.h"
#include "base/system.h"

// For other programs to grow into.
#define MARGIN_SHARE 0.02

Guard guard_begin(size_t most_swap_growth, double least_free_share) {
    return (Guard){most_swap_growth, least_free_share, system_swap_used()};
}

bool guard_check_swap(const Guard *guard, size_t first, size_t now, Error *error) {
    size_t growth = now - size_min(now, first);
    return growth < guard->most_swap_growth ||
           error_set(error, ERROR_MEMORY, "swap grew by %zu MiB", growth / MIB);
}

bool guard_check_machine(const Guard *guard, Error *error) {
    double share = (double)system_free_memory() / (double)system_usable_memory();
    if (share < guard->least_free_share) {
        return error_set(error, ERROR_MEMORY, "free memory fell to %.1f%%, below %g%%", 100 * share,
                         100 * guard->least_free_share);
    }
    return guard_check_swap(guard, guard->first_swap, system_swap_used(), error);
}

size_t guard_room(const Guard *guard) {
    double kept = (guard->least_free_share + MARGIN_SHARE) * (double)system_usable_memory();
    size_t available = system_free_memory();
    return available - size_min(available, (size_t)kept);
}
