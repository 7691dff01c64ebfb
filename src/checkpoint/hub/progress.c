#include "checkpoint/hub/progress.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/checked.h"
#include "base/system.h"

#define SECONDS_BETWEEN_LINES 0.25

Progress progress_start(const Log *log, uint64_t total) {
    double now = system_seconds();
    return (Progress){.log = log, .total = total, .started = now, .last_shown = now};
}

void progress_add(Progress *progress, const char *name, uint64_t bytes) {
    progress->done += bytes;
    progress->total = size_max(progress->total, progress->done); // A file may come twice.
    double now = system_seconds();
    if (progress->done == 0 || now - progress->last_shown < SECONDS_BETWEEN_LINES) {
        return;
    }
    progress->last_shown = now;
    double done = (double)progress->done;
    double rate = done / (now - progress->started);
    double left = ((double)progress->total - done) / rate;
    log_printf(progress->log, LOG_PROGRESS, "%3.0f%% of %s, %s/s, %.0f %s left: %s",
               100 * done / (double)progress->total, progress_size_text(progress->total).text,
               progress_size_text((uint64_t)rate).text, left < 120 ? left : left / 60,
               left < 120 ? "s" : "min", name);
}

SizeText progress_size_text(uint64_t bytes) {
    static const char *const units[] = {"kB", "MB", "GB", "TB"};
    size_t unit = 0;
    uint64_t tenths = size_div_up(bytes, 100);
    for (; tenths >= 10000 && unit + 1 < COUNT_OF(units); unit++) {
        tenths = (tenths + 500) / 1000;
    }
    SizeText size;
    snprintf(size.text, sizeof size.text, "%" PRIu64 ".%" PRIu64 " %s", tenths / 10, tenths % 10,
             units[unit]);
    return size;
}
