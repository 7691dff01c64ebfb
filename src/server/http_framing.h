// Refuses requests that libmicrohttpd accepts although a proxy in front could read them another
// way.
#pragma once

#include <microhttpd.h>

#include "base/error.h"

// For MHD_OPTION_UNESCAPE_CALLBACK. It leaves "%00" for the check to see: decoded, it would cut the
// path short.
size_t http_framing_unescape(void *unused, struct MHD_Connection *connection, char *text);

// Gives the length that the body is declared to have: 0 if there is none, or it comes in chunks.
bool http_framing_check(struct MHD_Connection *connection, const char *path, size_t *length,
                        Error *error);
