// The environment variables of the Hugging Face tools, read as those tools read them.
// An empty variable counts as unset.
#pragma once

#include "base/file.h"

// NULL if it is unset.
const char *environment_get(const char *name);

bool environment_cache_folder(Path *folder, Error *error);
bool environment_is_offline(void);
// With no slash at the end.
Slice environment_endpoint(void);
// Seconds of silence after which a transfer is given up.
long environment_stall_seconds(void);

// Appends the access token, if the user has one.
bool environment_token(Buffer *token, Error *error);
// Appends the certificates of every bundle that a variable names.
bool environment_certificates(Buffer *bundle, Error *error);
// NULL if no variable names a folder of certificates.
const char *environment_certificate_folder(void);
