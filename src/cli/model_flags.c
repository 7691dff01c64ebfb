#include "cli/model_flags.h"

#include "base/checked.h"
#include "base/system.h"

// Left for the system and for other programs: a tenth of what is free, up to this.
#define LARGEST_RESERVE (2 * GIB)

void model_flags_budget(const Flags *flags, const Log *log, Budget *budget) {
    size_t available = system_free_memory();
    size_t limit = available - size_min(available / 10, LARGEST_RESERVE);
    if (flag_given(flags, FLAG_MEM_LIMIT)) {
        limit = size_mul(flag_integer(flags, FLAG_MEM_LIMIT), MIB);
    }
    if (limit > available) {
        log_printf(log, LOG_WARNING, "--mem-limit is %zu MiB, but only %zu MiB are free",
                   limit / MIB, available / MIB);
    }
    budget_init(budget, limit);
}

ModelOptions model_flags_options(const Flags *flags) {
    return (ModelOptions){
        .isa = flag_text(flags, FLAG_ISA),
        .threads = flag_integer(flags, FLAG_THREADS),
        .kv_bits = flag_integer(flags, FLAG_KV_BITS),
        .prefill_size = flag_integer(flags, FLAG_PREFILL_SIZE),
        .context = flag_integer(flags, FLAG_CTX_SIZE),
    };
}
