// Stop strings and UTF-8 in text that arrives a token at a time.
#include "base/checked.h"
#include "base/random.h"
#include "base/utf8.h"
#include "chat/choice_text.h"
#include "support/tiny_checkpoint.h"
#include "support/unit.h"

static Budget budget;
static Tokenizer *tokenizer;
static Error error;

typedef struct {
    Arena arena;
    StopStrings stops;
    ChoiceText choice;
    Buffer sent;
    size_t tokens_sent;
    size_t last_offset;
} Stream;

static int set_up(void **state) {
    (void)state;
    TinyCheckpoint tiny;
    Path path;
    budget_init(&budget, GIB);
    tiny_checkpoint_create(&tiny);
    assert_ok(path_format(&path, &error, "%s/tokenizer.json", tiny.folder.text), &error);
    tokenizer = tokenizer_load(&budget, path.text, &error);
    tiny_checkpoint_remove(&tiny);
    assert_ok(tokenizer, &error);
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    tokenizer_free(tokenizer);
    return 0;
}

static void open_stream(Stream *stream, const Slice *stops, size_t count) {
    *stream = (Stream){.arena = {.budget = &budget}, .sent = {.budget = &budget}};
    Detokenizer detokenizer = {.tokenizer = tokenizer, .skip_special = true};
    assert_ok(
        stop_strings_init(&stream->stops, &stream->arena, stops, count, &error) &&
            choice_text_init(&stream->choice, &stream->arena, detokenizer, &stream->stops, &error),
        &error);
}

static void close_stream(Stream *stream) {
    choice_text_free(&stream->choice);
    buffer_free(&stream->sent);
    arena_free(&stream->arena);
}

static void release(Stream *stream) {
    ReplyEvent event;
    assert_ok(choice_text_release(&stream->choice, &event, &error), &error);
    assert_int_equal(utf8_valid_length(event.text), event.text.length);
    buffer_append(&stream->sent, event.text.bytes, event.text.length);
    stream->tokens_sent += event.token_count;
    if (event.token_count > 0) {
        stream->last_offset = event.tokens[event.token_count - 1].offset;
    }
}

static void push(Stream *stream, int32_t token) {
    choice_text_push(&stream->choice, (ReplyToken){.chosen = {.token = token}});
    release(stream);
}

static void push_bytes(Stream *stream, const char *bytes) {
    for (; *bytes; bytes++) {
        push(stream, (unsigned char)*bytes);
    }
}

static void finish(Stream *stream) {
    choice_text_finish(&stream->choice);
    release(stream);
}

static void assert_sent(const Stream *stream, const char *text, size_t tokens) {
    assert_string_equal(buffer_slice(&stream->sent).bytes, text);
    assert_int_equal(stream->tokens_sent, tokens);
}

static void held_text_is_released_or_dropped(void **state) {
    (void)state;
    Stream stream;
    open_stream(&stream, (Slice[]){slice_of(""), slice_of("éa"), slice_of("a d")}, 3);
    push_bytes(&stream, "xé");
    assert_sent(&stream, "x", 1); // Not even the token that holds half of the character.
    push_bytes(&stream, "y");
    assert_sent(&stream, "xéy", 4);
    assert_int_equal(stream.last_offset, 2);
    push(&stream, TINY_FIRST_WORD);
    assert_sent(&stream, "xéy b", 4);
    push(&stream, TINY_FIRST_WORD + 1);
    assert_sent(&stream, "xéy b", 5);
    assert_true(stream.choice.search.found);
    assert_int_equal(stream.choice.search.found_index, 2);
    close_stream(&stream);
}

static void the_end_releases_everything(void **state) {
    (void)state;
    Stream stream;
    open_stream(&stream, (Slice[]){slice_of("END")}, 1);
    push_bytes(&stream, "\xFF EN\xE2\x82");
    assert_sent(&stream, "\uFFFD ", 2);
    finish(&stream);
    assert_sent(&stream, "\uFFFD EN\uFFFD", 6);
    assert_false(stream.choice.search.found);
    close_stream(&stream);
}

static void a_control_token_can_be_a_stop_string(void **state) {
    (void)state;
    Stream stream;
    open_stream(&stream, (Slice[]){slice_of("<|im_start|>")}, 1);
    push(&stream, TINY_END_OF_TEXT);
    push_bytes(&stream, "a<");
    push(&stream, TINY_START_OF_TURN);
    assert_true(stream.choice.search.found);
    assert_sent(&stream, "a<", 3);
    close_stream(&stream);
}

// A search that compared at every position would make 10^11 comparisons here.
static void a_long_stop_string_takes_linear_time(void **state) {
    (void)state;
    static char text[MIB];
    memset(text, 'a', sizeof text);
    text[MIB - 1] = 'b';
    Stream stream;
    open_stream(&stream, &(Slice){text + MIB / 2, MIB / 2}, 1);
    stop_search_read(&stream.choice.search, (Slice){text, MIB});
    assert_true(stream.choice.search.found);
    assert_int_equal(stream.choice.search.safe, MIB / 2);
    close_stream(&stream);
}

// How much of `text` may be sent, by trying every stop at every place.
static size_t plain_search(Slice text, const Slice *stops, size_t count, bool *found) {
    size_t safe = text.length;
    *found = false;
    for (size_t end = 1; end <= text.length && !*found; end++) {
        size_t partial = end;
        for (size_t start = 0; start < end && !*found; start++) {
            for (size_t i = 0; i < count; i++) {
                if (end - start <= stops[i].length &&
                    memcmp(text.bytes + start, stops[i].bytes, end - start) == 0) {
                    *found |= end - start == stops[i].length;
                    partial = size_min(partial, start);
                }
            }
            safe = *found ? start : partial;
        }
    }
    return safe;
}

static Slice random_stop(Random *random, char room[16]) {
    static const char *const letters[] = {"a", "a", "b", " ", "é", "\uFFFD"};
    char *end = room;
    for (size_t left = 1 + random_below(random, 5); left > 0; left--) {
        end = stpcpy(end, letters[random_below(random, COUNT_OF(letters))]);
    }
    return slice_of(room);
}

static void random_streams_agree_with_a_plain_search(void **state) {
    (void)state;
    static const int32_t alphabet[] = {'a',  'a',  'b',  ' ', 0xC3,
                                       0xC3, 0xA9, 0xA9, 'a', TINY_FIRST_WORD};
    Random random = {.seed = 1};
    size_t stopped = 0;
    for (size_t round = 0; round < 3000; round++) {
        char room[3][16];
        Slice stops[COUNT_OF(room)];
        for (size_t i = 0; i < COUNT_OF(stops); i++) {
            stops[i] = random_stop(&random, room[i]);
        }
        Stream stream;
        open_stream(&stream, stops, COUNT_OF(stops));
        Buffer bytes = {.budget = &budget};
        Buffer text = {.budget = &budget};
        bool found = false;
        for (size_t left = 16; left > 0 && !found; left--) {
            int32_t token = alphabet[random_below(&random, COUNT_OF(alphabet))];
            if (left > 1) {
                Slice piece = tokenizer_piece(tokenizer, token);
                buffer_append(&bytes, piece.bytes, piece.length);
                push(&stream, token);
            } else {
                finish(&stream);
            }
            buffer_truncate(&text, 0);
            utf8_append_repaired(&text, buffer_slice(&bytes), left > 1);
            Slice expected = buffer_slice(&text);
            size_t safe = plain_search(expected, stops, COUNT_OF(stops), &found);
            expected.length = found || left > 1 ? safe : expected.length;
            assert_int_equal(stream.choice.search.found, found);
            assert_true(slice_equal(buffer_slice(&stream.sent), expected));
        }
        stopped += found;
        buffer_free(&bytes);
        buffer_free(&text);
        close_stream(&stream);
    }
    assert_in_range(stopped, 500, 2500);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(held_text_is_released_or_dropped),
        cmocka_unit_test(the_end_releases_everything),
        cmocka_unit_test(a_control_token_can_be_a_stop_string),
        cmocka_unit_test(a_long_stop_string_takes_linear_time),
        cmocka_unit_test(random_streams_agree_with_a_plain_search),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
