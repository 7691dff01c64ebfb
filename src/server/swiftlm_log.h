// The lines of SwiftLM's log that scripts match. Their wording is fixed by those scripts.
#pragma once

#include "chat/reply.h"
#include "server/model_pool.h"

void swiftlm_log_strategy(const Log *log, const Assistant *assistant);
// At a reply's first token, and at its end.
void swiftlm_log_prefill(const Log *log, ModelPool *pool, const ReplyUsage *usage);
void swiftlm_log_reply(const Log *log, ModelPool *pool, const ReplyUsage *usage);
