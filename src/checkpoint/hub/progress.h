// The line that shows how a download is going.
#pragma once

#include <stdint.h>

#include "base/log.h"

typedef struct {
    const Log *log;
    uint64_t total;
    uint64_t done;
    double started;
    double last_shown;
} Progress;

Progress progress_start(const Log *log, uint64_t total);
void progress_add(Progress *progress, const char *name, uint64_t bytes);

// Such as "269.1 MB", in the decimal units that the hub's pages use.
typedef struct {
    char text[32];
} SizeText;

SizeText progress_size_text(uint64_t bytes);
