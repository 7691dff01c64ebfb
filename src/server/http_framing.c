#include "server/http_framing.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define ESCAPED_NUL "%00"

typedef struct {
    const char *length;
    bool chunked;
    const char *fault;
} Framing;

size_t http_framing_unescape(void *unused, struct MHD_Connection *connection, char *text) {
    (void)unused;
    (void)connection;
    return strstr(text, ESCAPED_NUL) ? strlen(text) : MHD_http_unescape(text);
}

static enum MHD_Result read_header(void *context, enum MHD_ValueKind kind, const char *name,
                                   const char *value) {
    (void)kind;
    Framing *framing = context;
    if (strpbrk(name, " \t")) {
        framing->fault = "a header's name holds white space";
    } else if (strcasecmp(name, MHD_HTTP_HEADER_CONTENT_LENGTH) == 0) {
        if (framing->length && strcmp(framing->length, value) != 0) {
            framing->fault = "there are two different Content-Length headers";
        }
        framing->length = value;
    } else if (strcasecmp(name, MHD_HTTP_HEADER_TRANSFER_ENCODING) == 0) {
        if (framing->chunked || strcasecmp(value, "chunked") != 0) {
            framing->fault = "Transfer-Encoding can only be 'chunked'";
        }
        framing->chunked = true;
    }
    return MHD_YES;
}

bool http_framing_check(struct MHD_Connection *connection, const char *path, size_t *length,
                        Error *error) {
    Framing framing = {0};
    MHD_get_connection_values(connection, MHD_HEADER_KIND, read_header, &framing);
    if (framing.length && framing.chunked) {
        framing.fault = "Content-Length and Transfer-Encoding cannot be used together";
    }
    if (strstr(path, ESCAPED_NUL)) {
        framing.fault = "the path holds a NUL byte";
    }
    *length = framing.length ? strtoull(framing.length, NULL, 10) : 0;
    return !framing.fault || error_set(error, ERROR_INVALID, "%s", framing.fault);
}
