// What a tokenizer is made of, in the order in which text passes through.
#pragma once

#include "text/tokenizer/bpe.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/post_processor.h"
#include "text/tokenizer/pre_tokenizer.h"

struct Tokenizer {
    Arena arena;
    Vocabulary vocabulary;
    AddedTokens added;
    Normalizer normalizer;
    PreTokenizer pre_tokenizer;
    Bpe bpe;
    PostProcessor post_processor;
    Decoder decoder;
};
