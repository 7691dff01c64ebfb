// The runs as lines of JSON, and as a Markdown table. docs/bench.md describes both.
#pragma once

#include "cli/harness/trial.h"

// Appends one line, with its end.
void results_write_line(const Run *run, Buffer *line);
// The runs of a configuration, and within those of a length, are neighbours.
bool results_print_table(Budget *budget, const Run *runs, size_t count, Error *error);
