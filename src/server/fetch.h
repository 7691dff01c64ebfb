// Fetches a file that a request names, only ever from the hosts that --media-host lists.
#pragma once

#include "server/call.h"

#define FETCH_MAX_SIZE (64 * MIB)
#define FETCH_MAX_REDIRECTS 4

// Refuses an entry that could never match.
bool fetch_check_hosts(AllowList hosts, Error *error);

// The file lives in the call's arena. Whatever is the fault of the address or its host is
// ERROR_INVALID. `deadline` is in system_seconds.
bool fetch_file(Call *call, const char *url, double deadline, Slice *file, Error *error);
