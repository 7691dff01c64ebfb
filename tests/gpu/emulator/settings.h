// The environment variables by which a test describes the emulated machine. They are read at each
// use, so a test may change them between back ends.
#pragma once

#include <stdlib.h>

// "none", or a list such as "ampere,hopper,turing". The default is "ampere".
#define EMULATED_CARDS "APUS_EMULATED_CARDS"
// What other programs have left of each card. The default is all.
#define EMULATED_FREE_MIB "APUS_EMULATED_FREE_MIB"
// The host memory that the driver takes once it is asked for cards. The default is none.
#define EMULATED_DRIVER_MIB "APUS_EMULATED_DRIVER_MIB"
// The card fails after a driver has run so many kernels.
#define EMULATED_FAIL_AFTER "APUS_EMULATED_FAIL_AFTER"

static inline size_t emulated_number(const char *variable, size_t otherwise) {
    const char *text = getenv(variable);
    return text ? strtoull(text, NULL, 10) : otherwise;
}
