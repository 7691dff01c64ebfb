#include "verify/trace.h"

#include <xxhash.h>

#include "base/checked.h"

const char *reply_name(ReplyKind kind) {
    return kind == REPLY_GREEDY ? "greedy" : "seeded";
}

bool trace_init(Trace *trace, Arena *arena, size_t length, Error *error) {
    trace->length = length;
    for (ReplyTrace *reply = trace->replies; reply < trace->replies + REPLY_KINDS; reply++) {
        reply->tokens = arena_alloc(arena, size_mul(length, sizeof *reply->tokens), error);
        reply->picks = arena_alloc(arena, size_mul(length, sizeof *reply->picks), error);
        reply->hashes = arena_alloc(arena, size_mul(length, sizeof *reply->hashes), error);
        reply->gaps = arena_alloc(arena, size_mul(length, sizeof *reply->gaps), error);
        if (!reply->tokens || !reply->picks || !reply->hashes || !reply->gaps) {
            return false;
        }
    }
    return true;
}

uint64_t trace_hash(const Trace *trace) {
    uint64_t hash = 0;
    for (ReplyKind kind = 0; kind < REPLY_KINDS; kind++) {
        const uint64_t *rows = trace->replies[kind].hashes;
        hash = XXH3_64bits_withSeed(rows, trace->length * sizeof *rows, hash);
    }
    return hash;
}

static Comparison compare_replies(const Trace *trace, const Trace *reference, ReplyKind kind) {
    const ReplyTrace *own = &trace->replies[kind];
    const ReplyTrace *other = &reference->replies[kind];
    for (size_t i = 0; i < trace->length; i++) {
        if (own->hashes[i] != other->hashes[i]) {
            return (Comparison){TRACES_DIFFER_IN_LOGITS, kind, i};
        }
        if (own->picks[i] != other->picks[i]) {
            return (Comparison){TRACES_DIFFER_IN_PICK, kind, i};
        }
        if (own->tokens[i] != other->tokens[i] && i + 1 < trace->length) {
            return (Comparison){TRACES_PART, kind, i + 1};
        }
    }
    return (Comparison){TRACES_SAME, kind, 0};
}

Comparison trace_compare(const Trace *trace, const Trace *reference) {
    Comparison result = {.agreement = TRACES_SAME};
    for (ReplyKind kind = 0; kind < REPLY_KINDS; kind++) {
        Comparison comparison = compare_replies(trace, reference, kind);
        if (comparison.agreement == TRACES_PART) {
            result = comparison;
        } else if (comparison.agreement != TRACES_SAME) {
            return comparison;
        }
    }
    return result;
}
