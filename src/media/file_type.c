#include "media/file_type.h"

#include "base/checked.h"

static const struct {
    const char *pattern; // '?' is any byte.
    FileType type;
} signatures[] = {
    {"\xff\xd8\xff", {FILE_JPEG, "JPEG"}},
    {"\x89PNG", {FILE_PNG, "PNG"}},
    {"RIFF????WEBP", {FILE_WEBP, "WebP"}},
    {"RIF?????WAVE", {FILE_SOUND, "WAV"}},
    {"RF64????WAVE", {FILE_SOUND, "WAV"}},
    {"FORM????AIF", {FILE_SOUND, "AIFF"}},
    {"fLaC", {FILE_SOUND, "FLAC"}},
    {"OggS", {FILE_SOUND, "Ogg"}},
    {"ID3", {FILE_SOUND, "MP3"}},
    {"GIF8", {FILE_OTHER, "GIF"}},
    {"BM", {FILE_OTHER, "BMP"}},
    {"II*", {FILE_OTHER, "TIFF"}},
    {"MM?*", {FILE_OTHER, "TIFF"}},
    {"????ftyphei", {FILE_OTHER, "HEIC"}},
    {"????ftypmif1", {FILE_OTHER, "HEIC"}},
    {"????ftypavi", {FILE_OTHER, "AVIF"}},
    {"????ftyp", {FILE_OTHER, "MP4"}},
    {"\x1a\x45\xdf\xa3", {FILE_OTHER, "WebM"}},
    {"\xff\xf1", {FILE_OTHER, "AAC"}},
    {"\xff\xf9", {FILE_OTHER, "AAC"}},
    {"%PDF", {FILE_OTHER, "PDF"}},
    {"<svg", {FILE_OTHER, "SVG"}},
    {"<", {FILE_OTHER, "HTML or XML"}},
};

static bool matches(Slice file, const char *pattern) {
    for (size_t i = 0; pattern[i]; i++) {
        if (i == file.length || (pattern[i] != '?' && pattern[i] != file.bytes[i])) {
            return false;
        }
    }
    return true;
}

FileType file_type(Slice file) {
    for (size_t i = 0; i < COUNT_OF(signatures); i++) {
        if (matches(file, signatures[i].pattern)) {
            return signatures[i].type;
        }
    }
    // Without a tag, an MP3 begins with a frame's eleven set bits.
    bool is_frame = matches(file, "\xff?") && (uint8_t)file.bytes[1] >= 0xe0;
    return is_frame ? (FileType){FILE_SOUND, "MP3"} : (FileType){FILE_OTHER, NULL};
}

void file_type_refuse(Slice file, const char *wanted, Error *error) {
    const char *name = file_type(file).name;
    if (file.length == 0) {
        error_format(error, ERROR_INVALID, "the file is empty");
    } else if (name) {
        error_format(error, ERROR_UNSUPPORTED, "the file is %s, not %s", name, wanted);
    } else {
        error_format(error, ERROR_UNSUPPORTED, "the file is not %s", wanted);
    }
}
