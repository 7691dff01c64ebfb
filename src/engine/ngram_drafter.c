// A scan of the context takes far less than a step's attention over it, so there is no index.
#include "engine/ngram_drafter.h"

#include <wchar.h>

#define SHORTEST_MATCH 2
#define LONGEST_MATCH 24 // Longer ones count as equal.

_Static_assert(sizeof(wchar_t) == sizeof(int32_t), "the C library's search finds tokens");

typedef struct {
    size_t end; // The position after it.
    size_t length;
} Match;

static size_t match_length(const DraftRequest *request, size_t end) {
    size_t total = draft_context_length(request);
    size_t length = 0;
    while (length < end && length < LONGEST_MATCH &&
           draft_token_at(request, end - 1 - length) ==
               draft_token_at(request, total - 1 - length)) {
        length++;
    }
    return length;
}

// Of equal matches the latest wins. `tokens` start at position `offset`.
static void search(const DraftRequest *request, const int32_t *tokens, size_t count, size_t offset,
                   Match *best) {
    int32_t newest = request->reply[request->reply_length - 1];
    const wchar_t *start = (const wchar_t *)tokens;
    for (const wchar_t *at = start;
         (at = wmemchr(at, (wchar_t)newest, count - (size_t)(at - start)));) {
        size_t end = offset + (size_t)(++at - start);
        size_t length = match_length(request, end);
        if (length >= best->length) {
            *best = (Match){end, length};
        }
    }
}

static size_t grade_of(size_t length) {
    static const size_t shortest[DRAFT_GRADES] = {SHORTEST_MATCH, 3, 5, 10};
    size_t grade = DRAFT_GRADES - 1;
    while (length < shortest[grade]) {
        grade--;
    }
    return grade;
}

// A match near the end runs on into its own drafts, which continues a repetition.
static void look_up(DraftRequest *request) {
    Match best = {0};
    search(request, request->prompt, request->prompt_length, 0, &best);
    search(request, request->reply, request->reply_length - 1, request->prompt_length, &best);
    if (best.length < SHORTEST_MATCH) {
        return;
    }
    request->grade = grade_of(best.length);
    for (; request->count < request->most; request->count++) {
        request->drafts[request->count] = draft_token_at(request, best.end + request->count);
    }
}

static bool draft(Drafter *self, DraftRequest *requests, size_t count, Sampler *sampler,
                  Error *error) {
    (void)self;
    (void)sampler;
    (void)error;
    for (size_t i = 0; i < count; i++) {
        look_up(&requests[i]);
    }
    return true;
}

static void destroy(Drafter *self) {
    budget_free(self);
}

Drafter *ngram_drafter_create(Budget *budget, size_t most_tokens, Error *error) {
    static const DrafterCalls calls = {.draft = draft, .free = destroy};
    Drafter *drafter = budget_alloc(budget, sizeof *drafter, error);
    if (drafter) {
        *drafter = (Drafter){
            .calls = &calls, .name = "n-gram", .most_tokens = most_tokens, .is_free = true};
    }
    return drafter;
}
