// UTF-8 against utf8proc. tests/python/test_json.py compares the repair of bad bytes with Python's.
#include <utf8proc.h>

#include "base/checked.h"
#include "base/random.h"
#include "base/utf8.h"
#include "support/unit.h"

static void every_character_encodes_and_decodes(void **state) {
    (void)state;
    for (int32_t code = 0; code <= 0x10FFFF; code = code == 0xD7FF ? 0xE000 : code + 1) {
        char bytes[4];
        utf8proc_uint8_t expected[4];
        size_t size = utf8_encode(code, bytes);
        assert_int_equal(size, utf8proc_encode_char(code, expected));
        assert_memory_equal(bytes, expected, size);
        for (size_t length = 1; length <= size; length++) {
            int32_t decoded;
            assert_int_equal(utf8_decode((Slice){bytes, length}, &decoded), length);
            assert_int_equal(decoded, length == size ? code : UTF8_UNFINISHED);
        }
    }
}

static void only_well_formed_sequences_decode(void **state) {
    (void)state;
    const uint8_t tails[] = {0x7F, 0x80, 0xBF, 0xC0};
    for (size_t i = 0; i < (size_t)16 << 16; i++) {
        uint8_t bytes[] = {(uint8_t)i, (uint8_t)(i >> 8), tails[i >> 16 & 3], tails[i >> 18]};
        int32_t code;
        int32_t expected;
        utf8_decode((Slice){(const char *)bytes, sizeof bytes}, &code);
        bool is_valid = utf8proc_iterate(bytes, sizeof bytes, &expected) > 0;
        assert_int_equal(code, is_valid ? expected : UTF8_INVALID);
    }
}

static void repair_does_not_depend_on_where_text_is_cut(void **state) {
    (void)state;
    static const char alphabet[] = "a\x80\x9F\xA0\xC3\xE0\xED\xF0\xF4\xFF";
    Budget budget;
    budget_init(&budget, MIB);
    Random random = {.seed = 1};
    for (int round = 0; round < 5000; round++) {
        char text[12];
        for (size_t i = 0; i < sizeof text; i++) {
            text[i] = alphabet[random_below(&random, strlen(alphabet))];
        }
        Buffer whole = {.budget = &budget};
        Buffer streamed = {.budget = &budget};
        utf8_append_repaired(&whole, (Slice){text, sizeof text}, false);
        size_t used = 0;
        for (size_t end = 1; end <= sizeof text; end++) {
            Slice waiting = {text + used, end - used};
            used += utf8_append_repaired(&streamed, waiting, end < sizeof text);
        }
        assert_int_equal(used, sizeof text);
        assert_string_equal(streamed.bytes, whole.bytes);
        assert_int_equal(utf8_valid_length(buffer_slice(&whole)), whole.length);
        buffer_free(&whole);
        buffer_free(&streamed);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_character_encodes_and_decodes),
        cmocka_unit_test(only_well_formed_sequences_decode),
        cmocka_unit_test(repair_does_not_depend_on_where_text_is_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
