#include "convert/synth_tokenizer.h"

#include "base/checked.h"
#include "base/json_writer.h"
#include "base/utf8.h"
#include "convert/config_edit.h"

enum {
    END_OF_TEXT = 256,
    START_OF_TURN,
    END_OF_TURN,
    // Without towers, words start here.
    IMAGE,
    AUDIO,
    START_OF_MEDIA,
    END_OF_MEDIA,
    MOST_BEFORE_WORDS,
};

static const char *const SPECIAL_TOKENS[] = {"<|endoftext|>", "<|im_start|>", "<|im_end|>",
                                             "<|image|>",     "<|audio|>",    "<|media_start|>",
                                             "<|media_end|>"};

static const char CHAT_TEMPLATE[] =
    "{%- for message in messages %}\n"
    "    {{- '<|im_start|>' + message.role + '\\n' + (message.content or '') + '<|im_end|>\\n' }}\n"
    "{%- endfor %}\n"
    "{%- if add_generation_prompt %}\n"
    "    {{- '<|im_start|>assistant\\n' }}\n"
    "{%- endif %}\n";

static const char MEDIA_TEMPLATE[] = "{%- for message in messages %}\n"
                                     "    {{- '<|im_start|>' + message.role + '\\n' }}\n"
                                     "    {%- if message.content is string %}\n"
                                     "        {{- message.content }}\n"
                                     "    {%- else %}\n"
                                     "        {%- for part in message.content or [] %}\n"
                                     "            {%- if part.type == 'text' %}{{ part.text }}\n"
                                     "            {%- elif 'audio' in part.type %}<|audio|>\n"
                                     "            {%- else %}<|image|>\n"
                                     "            {%- endif %}\n"
                                     "        {%- endfor %}\n"
                                     "    {%- endif %}\n"
                                     "    {{- '<|im_end|>\\n' }}\n"
                                     "{%- endfor %}\n"
                                     "{%- if add_generation_prompt %}\n"
                                     "    {{- '<|im_start|>assistant\\n' }}\n"
                                     "{%- endif %}\n";

static const char TOKENIZER_CONFIG[] = "{\n"
                                       "  \"tokenizer_class\": \"PreTrainedTokenizerFast\",\n"
                                       "  \"bos_token\": \"<|endoftext|>\",\n"
                                       "  \"eos_token\": \"<|im_end|>\",\n"
                                       "  \"pad_token\": \"<|endoftext|>\"\n"
                                       "}\n";

static const char GENERATION_CONFIG[] = "{\n"
                                        "  \"bos_token_id\": 256,\n"
                                        "  \"eos_token_id\": [258, 256],\n"
                                        "  \"pad_token_id\": 256\n"
                                        "}\n";

// Byte-level vocabularies spell a visible Latin-1 byte as itself. The others take the code points
// from U+0100 on, in order.
static int32_t byte_spelling(int32_t byte) {
    if (byte <= ' ') {
        return 0x100 + byte;
    }
    if (byte >= 0x7F && byte <= 0xA0) {
        return 0x121 + byte - 0x7F;
    }
    return byte == 0xAD ? 0x143 : byte;
}

// A word is a space and its number in syllables, so no two are alike.
static size_t spell_word(size_t number, char *text) {
    static const char consonants[] = "bdfghjklmnprstvz";
    static const char vowels[] = "aeiou";
    size_t length = utf8_encode(byte_spelling(' '), text);
    do {
        text[length++] = consonants[number % strlen(consonants)];
        number /= strlen(consonants);
        text[length++] = vowels[number % strlen(vowels)];
        number /= strlen(vowels);
    } while (number > 0);
    return length;
}

static void write_vocabulary(JsonWriter *json, size_t vocabulary, size_t first_word) {
    json_begin_object(json, "vocab");
    for (size_t id = 0; id < vocabulary && !json->out->failed; id++) {
        char text[32];
        Slice token = {text, 0};
        if (id < END_OF_TEXT) {
            token.length = utf8_encode(byte_spelling((int32_t)id), text);
        } else if (id < first_word) {
            token = slice_of(SPECIAL_TOKENS[id - END_OF_TEXT]);
        } else {
            token.length = spell_word(id - first_word, text);
        }
        json_write_key(json, token);
        json_write_int(json, NULL, (int64_t)id);
    }
    json_end_object(json);
}

static void write_added_tokens(JsonWriter *json, size_t first_word) {
    json_begin_array(json, "added_tokens");
    for (size_t id = END_OF_TEXT; id < first_word; id++) {
        json_begin_object(json, NULL);
        json_write_int(json, "id", (int64_t)id);
        json_write_text(json, "content", SPECIAL_TOKENS[id - END_OF_TEXT]);
        json_write_bool(json, "single_word", false);
        json_write_bool(json, "lstrip", false);
        json_write_bool(json, "rstrip", false);
        json_write_bool(json, "normalized", false);
        json_write_bool(json, "special", true);
        json_end_object(json);
    }
    json_end_array(json);
}

static void write_byte_level(JsonWriter *json, const char *key) {
    json_begin_object(json, key);
    json_write_text(json, "type", "ByteLevel");
    json_write_bool(json, "add_prefix_space", false);
    json_write_bool(json, "trim_offsets", false);
    json_write_bool(json, "use_regex", false);
    json_end_object(json);
}

static bool write_tokenizer(Output *output, size_t vocabulary, size_t first_word, Error *error) {
    Buffer text = {.budget = output->options->budget};
    JsonWriter json = {.out = &text};
    json_begin_object(&json, NULL);
    json_write_text(&json, "version", "1.0");
    write_added_tokens(&json, first_word);
    write_byte_level(&json, "pre_tokenizer");
    write_byte_level(&json, "decoder");
    json_begin_object(&json, "model");
    json_write_text(&json, "type", "BPE");
    write_vocabulary(&json, vocabulary, first_word);
    json_begin_array(&json, "merges");
    json_end_array(&json);
    json_end_object(&json);
    json_end_object(&json);
    bool ok = output_write(output, "tokenizer.json", &text, error);
    buffer_free(&text);
    return ok;
}

static bool write_text(Output *output, const char *name, const char *text, Error *error) {
    Path path;
    return output_claim(output, name, &path, error) &&
           file_write_atomically(path.text, slice_of(text), error);
}

bool synth_tokenizer_put_ids(Arena *arena, const Json **config, Error *error) {
    return config_put_text(arena, config, "bos_token_id", error, "%d", END_OF_TEXT) &&
           config_put_text(arena, config, "eos_token_id", error, "%d", END_OF_TURN) &&
           config_put(arena, config, "pad_token_id", NULL, error);
}

bool synth_tokenizer_put_media_ids(Arena *arena, const Json **config, Error *error) {
    static const struct {
        const char *key;
        int id;
    } ids[] = {{"image_token_id", IMAGE},        {"boi_token_id", START_OF_MEDIA},
               {"eoi_token_id", END_OF_MEDIA},   {"audio_token_id", AUDIO},
               {"boa_token_id", START_OF_MEDIA}, {"eoa_token_id", END_OF_MEDIA}};
    bool ok = true;
    for (size_t i = 0; ok && i < COUNT_OF(ids); i++) {
        ok = config_put_text(arena, config, ids[i].key, error, "%d", ids[i].id);
    }
    return ok;
}

bool synth_tokenizer_write(Output *output, size_t vocabulary, bool with_media, Error *error) {
    size_t first_word = with_media ? MOST_BEFORE_WORDS : IMAGE;
    if (vocabulary < first_word) {
        return error_set(error, ERROR_INVALID,
                         "vocab_size is %zu, and the byte tokenizer needs at least %zu", vocabulary,
                         first_word);
    }
    return write_tokenizer(output, vocabulary, first_word, error) &&
           write_text(output, "tokenizer_config.json", TOKENIZER_CONFIG, error) &&
           write_text(output, "chat_template.jinja", with_media ? MEDIA_TEMPLATE : CHAT_TEMPLATE,
                      error) &&
           write_text(output, "generation_config.json", GENERATION_CONFIG, error);
}
