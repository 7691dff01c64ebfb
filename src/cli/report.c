#include "cli/report.h"

#include <inttypes.h>
#include <stdio.h>

JsonWriter report_begin(Buffer *buffer) {
    JsonWriter writer = {.out = buffer};
    json_begin_object(&writer, NULL);
    return writer;
}

void report_write_hash(JsonWriter *writer, const char *key, uint64_t hash) {
    char digits[17];
    snprintf(digits, sizeof digits, "%016" PRIx64, hash);
    json_write_text(writer, key, digits);
}

bool report_print(JsonWriter *writer, Error *error) {
    json_end_object(writer);
    bool ok = buffer_check(writer->out, error);
    if (ok) {
        puts(writer->out->bytes);
    }
    buffer_free(writer->out);
    return ok;
}
