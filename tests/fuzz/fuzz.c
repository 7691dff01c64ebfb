#include "fuzz.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/utf8.h"

#define LONGEST_PIECE 12

static char folder[] = P_tmpdir "/apus-fuzz-XXXXXX";

void fuzz_fail(const char *property, const char *file, int line) {
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, property);
    abort();
}

void fuzz_check_refusal(const Error *error) {
    REQUIRE(error->message[0] != '\0');
    REQUIRE(error->code == ERROR_INVALID || error->code == ERROR_UNSUPPORTED ||
            error->code == ERROR_MEMORY);
}

bool fuzz_is_utf8(Slice text) {
    return utf8_valid_length(text) == text.length;
}

const Json *fuzz_parse(Trial *trial, Slice text) {
    return json_parse(trial->arena, text, (JsonOptions){0}, trial->error);
}

Slice fuzz_take_piece(Trial *trial, Slice *text) {
    Slice piece = {text->bytes, 1 + random_below(&trial->random, LONGEST_PIECE)};
    piece.length = size_min(piece.length, text->length);
    while (piece.length < text->length && (text->bytes[piece.length] & 0xC0) == 0x80) {
        piece.length++;
    }
    *text = (Slice){text->bytes + piece.length, text->length - piece.length};
    return piece;
}

Budget *fuzz_lasting_budget(void) {
    static Budget budget;
    if (budget.limit == 0) {
        budget_init(&budget, 256 * MIB);
    }
    return &budget;
}

static void remove_folder(void) {
    Error ignored;
    folder_remove(folder, &(uint64_t){0}, &ignored);
}

const char *fuzz_scratch(void) {
    static bool exists;
    if (!exists) {
        REQUIRE(mkdtemp(folder));
        atexit(remove_folder);
        exists = true;
    }
    return folder;
}

// A new file each time: some file systems flush one that is truncated and written again.
const char *fuzz_write(const char *name, Slice contents) {
    static Path path;
    Error error;
    REQUIRE(path_format(&path, &error, "%s/%s", fuzz_scratch(), name));
    unlink(path.text);
    int file = open(path.text, O_WRONLY | O_CREAT | O_EXCL, 0600);
    REQUIRE(file >= 0 && file_write(file, path.text, contents, &error));
    close(file);
    return path.text;
}
