#include "cli/attached_files.h"

#include <ctype.h>

#include "base/base64.h"
#include "base/checked.h"
#include "base/file.h"
#include "media/file_type.h"

#define MAX_FILE (256 * MIB)

static bool read_file(AttachedFiles *files, MediaKind kind, const char *path, Error *error) {
    Buffer bytes = {.budget = files->arena.budget};
    bool ok = file_read_all(path, MAX_FILE, &bytes, error);
    Slice file = buffer_slice(&bytes);
    file.bytes = ok ? arena_copy(&files->arena, file.bytes, file.length, error) : NULL;
    buffer_free(&bytes);
    files->items[files->count++] = (Attachment){kind, file, .name = path, .is_newest = true};
    return file.bytes != NULL;
}

bool attached_files_read(AttachedFiles *files, const Flags *flags, Buffer *prompt, Error *error) {
    Buffer marked = {.budget = prompt->budget};
    bool ok = true;
    for (size_t i = 0; ok && i < flags->repeat_count; i++) {
        FlagId id = flags->repeats[i].id;
        if (id == FLAG_IMAGE || id == FLAG_AUDIO) {
            buffer_printf(&marked, "%s\n", attachment_mark(files->count).text);
            ok = read_file(files, id == FLAG_IMAGE ? MEDIA_IMAGE : MEDIA_AUDIO,
                           flags->repeats[i].text, error);
        }
    }
    if (files->count > 0) {
        buffer_append(&marked, prompt->bytes, prompt->length);
        buffer_free(prompt);
        *prompt = marked;
    }
    return ok && buffer_check(prompt, error);
}

static void write_file(JsonWriter *json, const Attachment *attachment) {
    bool is_image = attachment->kind == MEDIA_IMAGE;
    const char *type = is_image ? "image_url" : "input_audio";
    const char *name = file_type(attachment->file).name;
    char format[16] = "";
    for (size_t i = 0; name && name[i] && i + 1 < sizeof format; i++) {
        format[i] = (char)tolower((unsigned char)name[i]);
    }
    Buffer data = {.budget = json->out->budget};
    if (is_image) {
        buffer_printf(&data, "data:image/%s;base64,", format);
    }
    base64_append(&data, attachment->file);
    json->out->failed |= data.failed;
    json_begin_object(json, NULL);
    json_write_text(json, "type", type);
    json_begin_object(json, type);
    json_write_slice(json, is_image ? "url" : "data", buffer_slice(&data));
    if (!is_image) {
        json_write_text(json, "format", format);
    }
    json_end_object(json);
    json_end_object(json);
    buffer_free(&data);
}

void attached_files_write(JsonWriter *json, const Attachment *attachments, Slice content) {
    json_begin_array(json, "content");
    while (content.length > 0) {
        Slice text;
        size_t index;
        bool has_file = attachment_split(&content, &text, &index);
        if (text.length > 0) {
            json_begin_object(json, NULL);
            json_write_text(json, "type", "text");
            json_write_slice(json, "text", text);
            json_end_object(json);
        }
        if (has_file) {
            write_file(json, &attachments[index]);
        }
    }
    json_end_array(json);
}
