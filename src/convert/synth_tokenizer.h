// The text side of a synthetic checkpoint: a byte tokenizer, a ChatML template and stop tokens.
// Ids 0 to 255 are the bytes, and 256 to 258 are <|endoftext|>, <|im_start|> and <|im_end|>. With
// towers, four tokens for media follow. Every further id is a made-up word, which the model can
// emit but no text encodes to.
#pragma once

#include "convert/output.h"

// Makes a config's token ids agree with the tokenizer, as config_put does.
bool synth_tokenizer_put_ids(Arena *arena, const Json **config, Error *error);
// The same for the tokens that stand for images and clips.
bool synth_tokenizer_put_media_ids(Arena *arena, const Json **config, Error *error);
bool synth_tokenizer_write(Output *output, size_t vocabulary, bool with_media, Error *error);
