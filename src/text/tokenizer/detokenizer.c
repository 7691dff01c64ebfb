// Ids to text, a token at a time.
#include "base/utf8.h"
#include "text/tokenizer/pipeline.h"

// Drops held bytes that are no character. ByteFallback writes a U+FFFD for each, and ByteLevel one
// for them all.
static void replace_held(Detokenizer *detokenizer, size_t count, Buffer *out) {
    size_t replacements = detokenizer->tokenizer->decoder.byte_fallback ? count : 1;
    for (size_t i = 0; i < replacements; i++) {
        utf8_append(out, UTF8_REPLACEMENT);
    }
    detokenizer->held_length -= count;
    memmove(detokenizer->held, detokenizer->held + count, detokenizer->held_length);
}

static void push_byte(Detokenizer *detokenizer, char byte, Buffer *out) {
    detokenizer->held[detokenizer->held_length++] = byte;
    while (detokenizer->held_length > 0) {
        int32_t code;
        size_t size = utf8_decode((Slice){detokenizer->held, detokenizer->held_length}, &code);
        if (code == UTF8_UNFINISHED) {
            return;
        }
        if (code == UTF8_INVALID) {
            replace_held(detokenizer, size, out);
        } else {
            buffer_append(out, detokenizer->held, size);
            detokenizer->held_length = 0;
        }
    }
}

// Takes the space that encoding added off the first token. Returns what is still to be emitted.
static Slice open_text(Detokenizer *detokenizer, int32_t id, Slice piece, Buffer *out) {
    const Decoder *decoder = &detokenizer->tokenizer->decoder;
    Slice mark = decoder->opening_mark;
    detokenizer->starts_text = piece.length == 0 && mark.length == 0;
    if (mark.length > 0) {
        Slice spelling = token_texts_get(&detokenizer->tokenizer->vocabulary.spellings, id);
        if (memmem(spelling.bytes, spelling.length, mark.bytes, mark.length)) {
            append_replacing(out, spelling, mark, slice_of(""));
            return slice_of("");
        }
    }
    bool strips = decoder->stripped.length > 0 && slice_starts_with(piece, decoder->stripped.bytes);
    return text_between(piece, strips ? decoder->stripped.length : 0, piece.length);
}

void detokenizer_push(Detokenizer *detokenizer, int32_t id, Buffer *out) {
    const Tokenizer *tokenizer = detokenizer->tokenizer;
    if (!vocabulary_has(&tokenizer->vocabulary, id, TOKEN_EXISTS) ||
        (detokenizer->skip_special && tokenizer_is_special(tokenizer, id))) {
        return;
    }
    Slice piece = tokenizer_piece(tokenizer, id);
    if (detokenizer->starts_text) {
        piece = open_text(detokenizer, id, piece, out);
    }
    size_t whole = detokenizer->held_length == 0 ? utf8_valid_length(piece) : 0;
    buffer_append(out, piece.bytes, whole);
    for (size_t i = whole; i < piece.length; i++) {
        push_byte(detokenizer, piece.bytes[i], out);
    }
}

void detokenizer_finish(Detokenizer *detokenizer, Buffer *out) {
    if (detokenizer->held_length > 0) {
        replace_held(detokenizer, detokenizer->held_length, out);
    }
}
