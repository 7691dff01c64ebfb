#include "text/tokenizer/decoder.h"

#include <ctype.h>
#include <stdlib.h>

#include "text/tokenizer/characters.h"

// Steps can be applied one token at a time only in this order.
typedef enum {
    STEP_NONE,
    STEP_REPLACE,
    STEP_METASPACE,
    STEP_BYTE_FALLBACK,
    STEP_BYTE_LEVEL,
    STEP_FUSE,
    STEP_STRIP,
} StepType;

typedef struct {
    Decoder *decoder;
    Arena *arena;
    StepType last;
    Slice from; // Replaced in every token.
    Slice to;
    bool byte_level;
    bool space_before; // Without a decoder, spaces part the tokens.
} Loader;

static bool may_follow(StepType step, StepType last) {
    switch (step) {
    case STEP_BYTE_FALLBACK:
    case STEP_FUSE:
        return last < step;
    case STEP_STRIP:
        return last == STEP_FUSE || last == STEP_BYTE_LEVEL;
    default:
        return last == STEP_NONE;
    }
}

static bool read_replace(Loader *loader, const Json *step, Error *error) {
    Pattern pattern = {0};
    bool ok = pattern_load(&pattern, step, loader->arena, error) &&
              field_text(step, "content", loader->arena, &loader->to, error);
    loader->from = pattern.literal;
    pattern_free(&pattern);
    return ok && (loader->from.length > 0 ||
                  error_set(error, ERROR_UNSUPPORTED, "pattern: a Regex is not supported here"));
}

static bool read_metaspace(Loader *loader, const Json *step, Error *error) {
    PrependScheme scheme;
    if (!field_metaspace(step, loader->arena, &loader->from, &scheme, error)) {
        return false;
    }
    loader->to = slice_of(" ");
    if (scheme != PREPEND_NEVER) {
        loader->decoder->opening_mark = loader->from;
    }
    return true;
}

static bool read_strip(Loader *loader, const Json *step, Error *error) {
    int64_t start;
    int64_t stop;
    if (!json_to_int(json_get(step, "start"), &start) || start < 0 || start > 1 ||
        !json_to_int(json_get(step, "stop"), &stop) || stop != 0) {
        return error_set(error, ERROR_UNSUPPORTED, "expected a start of 0 or 1 and a stop of 0");
    }
    Slice content;
    if (!field_character(step, "content", loader->arena, &content, error)) {
        return false;
    }
    loader->decoder->stripped = (Slice){content.bytes, (size_t)start};
    return content.length == 1 ||
           error_set(error, ERROR_UNSUPPORTED, "content: only ASCII is supported");
}

static bool read_step(void *owner, const Json *step, Error *error) {
    static const char *const names[] = {"Replace", "Metaspace", "ByteFallback", "ByteLevel", "Fuse",
                                        "Strip",   NULL};
    Loader *loader = owner;
    int choice = field_choice(step, "type", names, error);
    if (choice < 0) {
        return false;
    }
    StepType type = (StepType)(choice + STEP_REPLACE);
    if (!may_follow(type, loader->last)) {
        return error_set(error, ERROR_UNSUPPORTED, "%s is not supported at this place",
                         names[choice]);
    }
    loader->last = type;
    loader->byte_level |= type == STEP_BYTE_LEVEL;
    loader->decoder->byte_fallback |= type == STEP_BYTE_FALLBACK;
    switch (type) {
    case STEP_REPLACE:
        return read_replace(loader, step, error);
    case STEP_METASPACE:
        return read_metaspace(loader, step, error);
    case STEP_STRIP:
        return read_strip(loader, step, error);
    default:
        return true;
    }
}

void append_replacing(Buffer *out, Slice text, Slice from, Slice to) {
    const char *found;
    while ((found = memmem(text.bytes, text.length, from.bytes, from.length))) {
        size_t before = (size_t)(found - text.bytes);
        buffer_append(out, text.bytes, before);
        buffer_append(out, to.bytes, to.length);
        text = text_between(text, before + from.length, text.length);
    }
    buffer_append(out, text.bytes, text.length);
}

// A token with any character outside the alphabet stands for itself.
static void append_unspelled(Buffer *out, Slice spelling) {
    size_t start = out->length;
    for (size_t at = 0; at < spelling.length;) {
        int byte = byte_alphabet_byte(character_next(spelling, &at));
        if (byte < 0) {
            buffer_truncate(out, start);
            buffer_append(out, spelling.bytes, spelling.length);
            return;
        }
        buffer_append_byte(out, (char)byte);
    }
}

static bool is_fallback_byte(Slice text) {
    return text.length == 6 && slice_starts_with(text, "<0x") && isxdigit((uint8_t)text.bytes[3]) &&
           isxdigit((uint8_t)text.bytes[4]) && text.bytes[5] == '>';
}

static bool set_piece(const Loader *loader, int32_t id, Slice spelling, Error *error) {
    Buffer *out = &loader->decoder->pieces.bytes;
    size_t start = out->length;
    if (loader->space_before) {
        buffer_append_byte(out, ' ');
    }
    if (loader->byte_level) {
        append_unspelled(out, spelling);
    } else if (loader->from.length > 0) {
        append_replacing(out, spelling, loader->from, loader->to);
    } else {
        buffer_append(out, spelling.bytes, spelling.length);
    }
    Slice piece = text_between(buffer_slice(out), start, out->length);
    if (loader->decoder->byte_fallback && is_fallback_byte(piece)) {
        char byte = (char)strtoul(piece.bytes + 3, NULL, 16);
        buffer_truncate(out, start);
        buffer_append_byte(out, byte);
    }
    return token_texts_assign(&loader->decoder->pieces, id, start, error);
}

bool decoder_load(Decoder *decoder, const Json *root, const Vocabulary *vocabulary,
                  const AddedTokenSet *normalized, Arena *arena, Error *error) {
    Loader loader = {.decoder = decoder, .arena = arena};
    if (!json_is_set(json_get(root, "decoder"))) {
        loader.space_before = true;
        decoder->stripped = slice_of(" ");
    }
    bool ok = field_steps(root, "decoder", "decoders", read_step, &loader, error) &&
              token_texts_create(&decoder->pieces, arena->budget, vocabulary->size, error);
    for (int32_t id = 0; ok && (size_t)id < vocabulary->size; id++) {
        if (vocabulary_has(vocabulary, id, TOKEN_EXISTS)) {
            ok = set_piece(&loader, id, token_texts_get(&vocabulary->spellings, id), error);
        }
    }
    // A normalized token decodes from the form in which it was found.
    for (size_t i = 0; ok && i < normalized->starts[256]; i++) {
        ok = set_piece(&loader, normalized->tokens[i].id, normalized->tokens[i].text, error);
    }
    return ok;
}

void decoder_free(Decoder *decoder) {
    token_texts_free(&decoder->pieces);
}
