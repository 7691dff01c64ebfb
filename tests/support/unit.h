// cmocka, with the headers that it expects before it.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/error.h"

// Ends the test with the error's message unless `ok`.
#define assert_ok(ok, error) unit_require(ok, (error)->message, __FILE__, __LINE__)

_Noreturn void unit_fail(const char *message, const char *file, int line);

static inline void unit_require(bool ok, const char *message, const char *file, int line) {
    if (!ok) {
        unit_fail(message, file, line);
    }
}
