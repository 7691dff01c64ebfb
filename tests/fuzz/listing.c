// What the hub says of a model. The input is an array of its answers: a revision, and then the
// pages of a list of files.
#include "checkpoint/hub/listing.h"

#include "fuzz.h"

#define MODEL "owner/model"

static const Json *answers;
static size_t answered;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's name.
__typeof__(http_get_json) __wrap_http_get_json;

const Json *__wrap_http_get_json(Http *http, Arena *arena, const char *address,
                                 const char **next_page, Error *error) {
    (void)http;
    (void)arena;
    (void)error;
    REQUIRE(answered < answers->count);
    *next_page = answered + 1 < answers->count ? address : NULL;
    return &answers->items[answered++];
}
// NOLINTEND(bugprone-reserved-identifier)

static bool is_hex(const char *text, size_t digits) {
    return strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

static void check_name(Trial *trial, const char *name) {
    const char *enclosed = arena_printf(trial->arena, trial->error, "/%s/", name);
    REQUIRE(enclosed);
    REQUIRE(!strstr(enclosed, "//") && !strstr(enclosed, "/./") && !strstr(enclosed, "/../"));
}

static void check_file(Trial *trial, const Listing *listing, const RemoteFile *file) {
    check_name(trial, file->name);
    REQUIRE(file->size <= INT64_MAX);
    const char *digest = file->digest;
    REQUIRE(!digest || is_hex(digest, SHA1_DIGITS) || is_hex(digest, SHA256_DIGITS));
    const RemoteFile *found = listing_find(listing, file->name);
    REQUIRE(found && strcmp(found->name, file->name) == 0);
}

void fuzz_listing(Trial *trial) {
    answers = fuzz_parse(trial, trial->input);
    answered = 0;
    if (!json_is(answers, JSON_ARRAY) || answers->count < 2) {
        return;
    }
    char commit[SHA1_DIGITS + 1];
    Listing listing;
    if (!listing_find_commit(NULL, trial->arena, MODEL, "main", commit, trial->error) ||
        !listing_fetch(NULL, trial->arena, MODEL, commit, &listing, trial->error)) {
        fuzz_check_refusal(trial->error);
        return;
    }
    REQUIRE(is_hex(commit, SHA1_DIGITS) && answered == answers->count);
    for (size_t i = 0; i < listing.count; i++) {
        check_file(trial, &listing, &listing.files[i]);
    }
}
