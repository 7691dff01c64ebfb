#include "base/system.h"

#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <linux/futex.h>
#include <malloc.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/checked.h"

// On Debian a server has up to 13 MiB of code and libraries resident, a tenth of it only once it
// has answered. A floor above that makes `plan` agree with `serve`, whose measurements differ.
#define USUAL_PROGRAM_SIZE (14 * MIB)
#define PROGRAM_GROWTH (3 * MIB / 2)
#define CGROUP_ROOT "/sys/fs/cgroup"
#define PCI_VENDOR_NVIDIA "0x10de"
#define PCI_CLASS_DISPLAY "0x03"

size_t system_page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

void *system_map(size_t size) {
    size_t slack = size >= SYSTEM_HUGE_PAGE ? SYSTEM_HUGE_PAGE : 0;
    char *start = mmap(NULL, size_add(size, slack), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) { // NOLINT(performance-no-int-to-ptr): the macro's own cast.
        return NULL;
    }
    if (slack == 0) {
        return start;
    }
    size_t skipped = -(uintptr_t)start % SYSTEM_HUGE_PAGE;
    if (skipped > 0) {
        munmap(start, skipped);
    }
    munmap(start + skipped + size, slack - skipped);
    madvise(start + skipped, size, MADV_HUGEPAGE);
    return start + skipped;
}

void system_unmap(void *memory, size_t size) {
    munmap(memory, size);
}

void system_trim_heap(void) {
    malloc_trim(0);
}

void system_raise_file_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

// Copies the rest of the first line that starts with `label`.
static bool read_field(const char *folder, const char *name, const char *label,
                       char value[PATH_MAX]) {
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/%s", folder, name);
    FILE *file = fopen(line, "re");
    if (!file) {
        return false;
    }
    bool found = false;
    while (!found && fgets(line, sizeof line, file)) {
        found = strncmp(line, label, strlen(label)) == 0;
    }
    fclose(file);
    if (found) {
        line[strcspn(line, "\n")] = '\0';
        snprintf(value, PATH_MAX, "%s", line + strlen(label));
    }
    return found;
}

// `otherwise` also stands for "max" and -1, the two ways to write that there is no limit.
static size_t read_number(const char *folder, const char *name, const char *label,
                          size_t otherwise) {
    char value[PATH_MAX];
    if (!read_field(folder, name, label, value)) {
        return otherwise;
    }
    char *end;
    long long number = strtoll(value, &end, 10);
    return end == value || number < 0 ? otherwise : (size_t)number;
}

// The smallest value of `limit_in` over this process's version 2 cgroup and its ancestors.
static size_t tightest_cgroup_limit(size_t (*limit_in)(const char *folder)) {
    char group[PATH_MAX] = "";
    char folder[PATH_MAX];
    read_field("/proc/self", "cgroup", "0::", group);
    snprintf(folder, sizeof folder, CGROUP_ROOT "%s", group);
    size_t tightest = limit_in(folder);
    while (strlen(folder) > strlen(CGROUP_ROOT)) {
        *strrchr(folder, '/') = '\0';
        tightest = size_min(tightest, limit_in(folder));
    }
    return tightest;
}

static size_t room_under(size_t limit, size_t used, size_t page_cache) {
    return limit - size_min(limit, used - size_min(used, page_cache));
}

static size_t memory_limit_v2(const char *folder) {
    return size_min(read_number(folder, "memory.max", "", SIZE_MAX),
                    read_number(folder, "memory.high", "", SIZE_MAX));
}

static size_t memory_limit_v1(void) {
    return read_number(CGROUP_ROOT "/memory", "memory.stat", "hierarchical_memory_limit ",
                       SIZE_MAX);
}

static size_t memory_room_v2(const char *folder) {
    size_t limit = memory_limit_v2(folder);
    size_t page_cache = read_number(folder, "memory.stat", "active_file ", 0) +
                        read_number(folder, "memory.stat", "inactive_file ", 0);
    return room_under(limit, read_number(folder, "memory.current", "", 0), page_cache);
}

static size_t memory_room_v1(void) {
    const char *folder = CGROUP_ROOT "/memory";
    size_t limit = memory_limit_v1();
    size_t page_cache = read_number(folder, "memory.stat", "total_active_file ", 0) +
                        read_number(folder, "memory.stat", "total_inactive_file ", 0);
    return room_under(limit, read_number(folder, "memory.usage_in_bytes", "", 0), page_cache);
}

size_t system_resident_memory(void) {
    return read_number("/proc/self", "status", "VmRSS:", 0) * KIB;
}

size_t system_peak_memory_of(int process) {
    char folder[32];
    snprintf(folder, sizeof folder, "/proc/%d", process);
    return read_number(folder, "status", "VmHWM:", 0) * KIB;
}

size_t system_total_memory(void) {
    return (size_t)sysconf(_SC_PHYS_PAGES) * system_page_size();
}

size_t system_usable_memory(void) {
    return size_min(system_total_memory(),
                    size_min(tightest_cgroup_limit(memory_limit_v2), memory_limit_v1()));
}

size_t system_swap_used(void) {
    size_t total = read_number("/proc", "meminfo", "SwapTotal:", 0);
    return (total - size_min(total, read_number("/proc", "meminfo", "SwapFree:", 0))) * KIB;
}

size_t system_free_memory(void) {
    size_t unused_kib = (size_t)sysconf(_SC_AVPHYS_PAGES) * (system_page_size() / KIB);
    size_t machine = size_mul(read_number("/proc", "meminfo", "MemAvailable:", unused_kib), KIB);
    return size_min(machine, size_min(tightest_cgroup_limit(memory_room_v2), memory_room_v1()));
}

static atomic_size_t driver_size;

void system_note_driver(size_t size) {
    driver_size += size;
}

size_t system_driver_size(void) {
    return driver_size;
}

size_t system_program_size(void) {
#ifdef __SANITIZE_ADDRESS__
    return USUAL_PROGRAM_SIZE; // The sanitizer's own memory keeps to no limit.
#else
    size_t resident = system_resident_memory();
    resident -= size_min(resident, system_driver_size());
    return size_max(USUAL_PROGRAM_SIZE, size_round_up(resident + PROGRAM_GROWTH, MIB));
#endif
}

static size_t cores_in_quota(size_t quota, size_t period) {
    return quota == 0 || period == 0 ? SIZE_MAX : size_div_up(quota, period);
}

static size_t core_quota_v2(const char *folder) {
    char value[PATH_MAX];
    if (!read_field(folder, "cpu.max", "", value)) {
        return SIZE_MAX;
    }
    char *period;
    size_t quota = strtoull(value, &period, 10);
    return cores_in_quota(quota, strtoull(period, NULL, 10));
}

static size_t core_quota_v1(void) {
    return cores_in_quota(read_number(CGROUP_ROOT "/cpu", "cpu.cfs_quota_us", "", 0),
                          read_number(CGROUP_ROOT "/cpu", "cpu.cfs_period_us", "", 0));
}

static size_t physical_cores(void) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
        return (size_t)sysconf(_SC_NPROCESSORS_ONLN);
    }
    cpu_set_t cores;
    CPU_ZERO(&cores);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &allowed)) {
            // A core goes by the first of its hardware threads.
            char folder[64];
            snprintf(folder, sizeof folder, "/sys/devices/system/cpu/cpu%zu/topology", cpu);
            CPU_SET(read_number(folder, "thread_siblings_list", "", cpu), &cores);
        }
    }
    return (size_t)CPU_COUNT(&cores);
}

size_t system_core_count(void) {
    size_t quota = size_min(tightest_cgroup_limit(core_quota_v2), core_quota_v1());
    return size_max(1, size_min(physical_cores(), quota));
}

static bool pci_field_starts_with(const char *device, const char *field, const char *start) {
    char path[PATH_MAX];
    char text[16] = "";
    snprintf(path, sizeof path, "%s/%s", device, field);
    FILE *file = fopen(path, "re");
    bool found = file && fgets(text, sizeof text, file) && strncmp(text, start, strlen(start)) == 0;
    if (file) {
        fclose(file);
    }
    return found;
}

// Containers and WSL may show the driver's files and no bus.
#if defined(__aarch64__)
ArmFeatures system_arm_features(void) {
    return (ArmFeatures){.dot_product = getauxval(AT_HWCAP) & HWCAP_ASIMDDP,
                         .i8mm = getauxval(AT_HWCAP2) & HWCAP2_I8MM};
}
#endif

bool system_has_nvidia_card(void) {
    bool found =
        access("/dev/nvidiactl", F_OK) == 0 || access("/usr/lib/wsl/lib/libcuda.so.1", F_OK) == 0;
    glob_t devices;
    if (glob("/sys/bus/pci/devices/*", GLOB_NOSORT, NULL, &devices) != 0) {
        return found;
    }
    for (size_t i = 0; !found && i < devices.gl_pathc; i++) {
        found = pci_field_starts_with(devices.gl_pathv[i], "vendor", PCI_VENDOR_NVIDIA) &&
                pci_field_starts_with(devices.gl_pathv[i], "class", PCI_CLASS_DISPLAY);
    }
    globfree(&devices);
    return found;
}

void system_drop_cached(int descriptor, size_t offset, size_t size) {
    // Only whole pages go, and they may be huge, so this also covers what the last call left.
    size_t start = offset - offset % SYSTEM_HUGE_PAGE;
    posix_fadvise(descriptor, (off_t)start, (off_t)(offset + size - start), POSIX_FADV_DONTNEED);
}

double system_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

uint64_t system_entropy(void) {
    uint64_t bits;
    if (getrandom(&bits, sizeof bits, 0) != sizeof bits) {
        bits = (uint64_t)(system_seconds() * 1e9);
    }
    return bits;
}

void system_wait(atomic_uint *word, unsigned expected) {
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, expected, NULL, NULL, 0);
}

void system_wake_all(atomic_uint *word) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}
