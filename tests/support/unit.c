#include "support/unit.h"

#include <stdlib.h>

void unit_fail(const char *message, const char *file, int line) {
    print_error("%s\n", message);
    _fail(file, line);
    abort(); // Not reached, but cmocka does not tell the compiler so.
}
