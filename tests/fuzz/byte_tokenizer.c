#include "byte_tokenizer.h"

#include "fuzz.h"

static const char OPENING[] =
    "{\"added_tokens\": [{\"id\": 256, \"content\": \"<s>\", \"special\": true},"
    "                    {\"id\": 265, \"content\": \"<t>\"}],"
    " \"pre_tokenizer\": {\"type\": \"Split\", \"behavior\": \"Isolated\", \"pattern\": {\"Regex\":"
    "   \"(?i:'s|'t)| ?\\\\p{L}+|\\\\p{N}{1,3}| ?[^\\\\s\\\\p{L}\\\\p{N}]+|\\\\s+(?!\\\\S)|\\\\s+\"}},"
    " \"decoder\": {\"type\": \"ByteFallback\"},"
    " \"model\": {\"type\": \"BPE\", \"byte_fallback\": true,"
    "   \"merges\": [\"a b\", \"a a\", \"ab ab\", \"\\\" }\"],"
    "   \"vocab\": {\"<s>\": 256, \"a\": 257, \"b\": 258, \"ab\": 259, \"aa\": 260, \"abab\": 261,"
    "               \"\\\"\": 262, \"}\": 263, \"\\\"}\": 264";

const Tokenizer *byte_tokenizer(void) {
    static Tokenizer *tokenizer;
    if (tokenizer) {
        return tokenizer;
    }
    Error error;
    Buffer file = {.budget = fuzz_lasting_budget()};
    buffer_append_text(&file, OPENING);
    for (int byte = 0; byte < 256; byte++) {
        buffer_printf(&file, ", \"<0x%02X>\": %d", byte, byte);
    }
    buffer_append_text(&file, "}}}");
    tokenizer = tokenizer_load(file.budget, fuzz_write("bytes.json", buffer_slice(&file)), &error);
    buffer_free(&file);
    REQUIRE(tokenizer);
    return tokenizer;
}
