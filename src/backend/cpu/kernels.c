// Chooses an instruction set at run time.
#include "backend/cpu/kernels.h"

#include <stdio.h>

#include "base/system.h"

typedef struct {
    const Kernels *kernels;
    bool available;
} Candidate;

#define MAX_CANDIDATES 5

// Best first.
static size_t list_candidates(Candidate candidates[MAX_CANDIDATES]) {
    size_t count = 0;
#if defined(__x86_64__)
    // Every processor with AVX2 and FMA also has the half-precision conversions.
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
    bool bf16 = vnni && __builtin_cpu_supports("avx512bf16");
    candidates[count++] = (Candidate){&KERNELS_AVX512_BF16, bf16};
    candidates[count++] = (Candidate){&KERNELS_AVX512_VNNI, vnni};
    candidates[count++] = (Candidate){&KERNELS_AVX512, avx512};
    candidates[count++] = (Candidate){&KERNELS_AVX2, avx2};
#elif defined(__aarch64__)
    ArmFeatures features = system_arm_features();
    candidates[count++] = (Candidate){&KERNELS_NEON_I8MM, features.dot_product && features.i8mm};
    candidates[count++] = (Candidate){&KERNELS_NEON_DOT, features.dot_product};
#endif
    candidates[count++] = (Candidate){&KERNELS_PORTABLE, true};
    return count;
}

const Kernels *kernels_select(const char *name, Error *error) {
    Candidate candidates[MAX_CANDIDATES];
    size_t count = list_candidates(candidates);
    bool wants_best = !name || strcmp(name, "auto") == 0;
    bool known = false;
    char choices[128] = "auto";
    for (size_t i = 0; i < count; i++) {
        const Kernels *kernels = candidates[i].kernels;
        bool matches = wants_best || strcmp(name, kernels->name) == 0;
        known |= matches;
        if (candidates[i].available && matches) {
            return kernels;
        }
        if (candidates[i].available) {
            size_t length = strlen(choices);
            snprintf(choices + length, sizeof choices - length, ", %s", kernels->name);
        }
    }
    error_format(error, known ? ERROR_UNSUPPORTED : ERROR_INVALID,
                 "%s instruction set \"%s\"; the choices here are %s",
                 known ? "this processor lacks the" : "unknown", name, choices);
    return NULL;
}
