// Sets JSON, text files and UTF-8 beside Python's. Usage: json_driver MODE [FILE]
// With no FILE, each line of the input is one case in hexadecimal, and gets one line of output.
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/file.h"
#include "base/json_writer.h"

static void write_number(JsonWriter *writer, const Json *number) {
    double real = 0;
    int64_t whole = 0;
    json_to_double(number, &real);
    json_append_python_float(writer->out, real);
    buffer_append_byte(writer->out, ' ');
    json_write_float(writer, NULL, (float)real);
    buffer_append_byte(writer->out, ' ');
    if (json_to_int(number, &whole)) {
        json_write_int(writer, NULL, whole);
    } else {
        json_write_null(writer, NULL);
    }
}

static void answer(const char *mode, Slice text, Buffer *out) {
    JsonWriter writer = {.out = out};
    if (strcmp(mode, "string") == 0) {
        json_write_slice(&writer, NULL, text);
        return;
    }
    Arena arena = {.budget = out->budget};
    Error error;
    JsonOptions options = {.allow_non_finite = strcmp(mode, "strict") != 0};
    const Json *root = json_parse(&arena, text, options, &error);
    if (!root) {
        buffer_printf(out, "error: %s", error.message);
    } else if (strcmp(mode, "number") == 0) {
        write_number(&writer, root);
    } else {
        json_write_tree(&writer, NULL, root);
    }
    arena_free(&arena);
}

static void answer_lines(const char *mode, Buffer *out) {
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, stdin) > 0) {
        // An exact allocation, so that the sanitizer sees any read past the end.
        size_t length = strlen(line) / 2;
        char *bytes = malloc(size_max(length, 1));
        for (size_t i = 0; i < length; i++) {
            bytes[i] = (char)strtol((char[]){line[2 * i], line[2 * i + 1], '\0'}, NULL, 16);
        }
        answer(mode, (Slice){bytes, length}, out);
        buffer_append_byte(out, '\n');
        free(bytes);
    }
    free(line);
}

static bool answer_file(const char *mode, const char *path, Buffer *out, Error *error) {
    if (strcmp(mode, "text") == 0) {
        return file_read_text(path, GIB, out, error);
    }
    Arena arena = {.budget = out->budget};
    const Json *root = json_read_file(&arena, path, error);
    if (root && strcmp(mode, "peak") == 0) {
        buffer_printf(out, "%zu", atomic_load(&out->budget->peak));
    } else if (root) {
        json_write_tree(&(JsonWriter){.out = out, .indent = 2}, NULL, root);
    }
    arena_free(&arena);
    return root != NULL;
}

int main(int argc, char **argv) {
    setlocale(LC_ALL, "");
    Budget budget;
    budget_init(&budget, GIB);
    Buffer out = {.budget = &budget};
    Error error;
    if (argc == 2) {
        answer_lines(argv[1], &out);
    }
    bool ok = argc != 3 || answer_file(argv[1], argv[2], &out, &error);
    if (ok && buffer_check(&out, &error)) {
        fwrite(buffer_slice(&out).bytes, 1, out.length, stdout);
    } else {
        fprintf(stderr, "%s\n", error.message);
    }
    buffer_free(&out);
    return ok ? 0 : 1;
}
