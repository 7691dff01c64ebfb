#include "convert/output.h"

#include <dirent.h>
#include <stdio.h>
#include <unistd.h>

#include "base/json_writer.h"

static bool check_empty(const char *folder, Error *error) {
    DIR *listing = opendir(folder);
    if (!listing) {
        return error_from_errno(error, "cannot open the folder %s", folder);
    }
    bool empty = true;
    for (const struct dirent *entry; empty && (entry = readdir(listing));) {
        empty = strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0;
    }
    closedir(listing);
    return empty ||
           error_set(error, ERROR_INVALID, "%s is not empty: name a new or empty folder", folder);
}

bool output_open(Output *output, const OutputOptions *options, Error *error) {
    *output = (Output){.options = options, .paths.budget = options->budget};
    bool existed = path_is_folder(options->folder);
    if (!folder_create(options->folder, error) || !check_empty(options->folder, error)) {
        return false;
    }
    output->created_folder = !existed;
    return true;
}

bool output_claim(Output *output, const char *name, Path *path, Error *error) {
    if (!path_format(path, error, "%s/%s", output->options->folder, name)) {
        return false;
    }
    buffer_append(&output->paths, path->text, strlen(path->text) + 1);
    return buffer_check(&output->paths, error);
}

// The folder that holds the file at `path`.
static Path parent_of(const char *path) {
    Path parent;
    snprintf(parent.text, sizeof parent.text, "%.*s", (int)(strrchr(path, '/') - path), path);
    return parent;
}

bool output_write(Output *output, const char *name, const Buffer *contents, Error *error) {
    Path path;
    if (!buffer_check(contents, error) || !output_claim(output, name, &path, error)) {
        return false;
    }
    Path parent = parent_of(path.text);
    return folder_create(parent.text, error) &&
           file_write_atomically(path.text, buffer_slice(contents), error);
}

bool output_finish(Output *output, const Json *config, Error *error) {
    Buffer text = {.budget = output->options->budget};
    json_write_tree(&(JsonWriter){.out = &text, .indent = 2}, NULL, config);
    buffer_append_byte(&text, '\n');
    output->finished = output_write(output, "config.json", &text, error);
    buffer_free(&text);
    return output->finished;
}

void output_close(Output *output) {
    if (!output->finished) {
        const Buffer *paths = &output->paths;
        for (size_t at = 0; at < paths->length; at += strlen(paths->bytes + at) + 1) {
            unlink(paths->bytes + at);
            Path parent = parent_of(paths->bytes + at);
            if (strcmp(parent.text, output->options->folder) != 0) {
                rmdir(parent.text);
            }
        }
        if (output->created_folder) {
            rmdir(output->options->folder);
        }
    }
    buffer_free(&output->paths);
}
