// The web page: the files of page/, which the build embeds.
#pragma once

#include "server/call.h"

// A browser gets the page, and any other client the health report.
bool page_answer_root(Call *call);
// The file that the rest of the path names.
bool page_send_file(Call *call);
