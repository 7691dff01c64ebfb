#include "base/json_writer.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/utf8.h"

// digits * 10^exponent. Written that way it has no decimal point for a locale to change.
typedef struct {
    uint64_t digits;
    int exponent;
} Decimal;

static Decimal round_to_digits(double magnitude, int count) {
    char text[64];
    snprintf(text, sizeof text, "%.*e", count - 1, magnitude);
    const char *exponent = strrchr(text, 'e');
    Decimal decimal = {.exponent = (int)strtol(exponent + 1, NULL, 10) - (count - 1)};
    for (const char *at = text; at < exponent; at++) {
        if (*at >= '0' && *at <= '9') {
            decimal.digits = decimal.digits * 10 + (uint64_t)(*at - '0');
        }
    }
    return decimal;
}

static bool reads_back(Decimal decimal, double magnitude, bool as_float) {
    char text[64];
    snprintf(text, sizeof text, "%" PRIu64 "e%d", decimal.digits, decimal.exponent);
    double read = strtod(text, NULL);
    // Most clients reach a float through a double, which rounds twice. Both ways must work.
    return as_float ? (float)read == magnitude && strtof(text, NULL) == magnitude
                    : read == magnitude;
}

static Decimal shortest_decimal(double magnitude, bool as_float) {
    // A normal number's shorter forms show as trailing zeros at the type's guaranteed precision.
    int count = as_float ? FLT_DIG : DBL_DIG;
    if (magnitude < (as_float ? FLT_MIN : DBL_MIN)) {
        count = 1;
    }
    // The gap above a power of two is twice the gap below, so there the nearest decimal can miss
    // while the next one up reads back.
    int power;
    bool is_power_of_two = frexp(magnitude, &power) == 0.5;
    for (;; count++) {
        Decimal decimal = round_to_digits(magnitude, count);
        if (count == DBL_DECIMAL_DIG || reads_back(decimal, magnitude, as_float)) {
            return decimal;
        }
        decimal.digits++;
        if (is_power_of_two && reads_back(decimal, magnitude, as_float)) {
            return decimal;
        }
    }
}

static void append_finite(Buffer *out, double value, bool as_float) {
    static const char zeros[] = "0000000000000000";
    Decimal decimal = shortest_decimal(fabs(value), as_float);
    while (decimal.digits > 0 && decimal.digits % 10 == 0) {
        decimal.digits /= 10;
        decimal.exponent++;
    }
    char digits[24];
    int count = snprintf(digits, sizeof digits, "%" PRIu64, decimal.digits);
    int point = count + decimal.exponent; // Digits before the decimal point.
    buffer_append_text(out, signbit(value) ? "-" : "");
    if (point < -3 || point > 16) {
        buffer_printf(out, "%c%s%se%+03d", digits[0], count > 1 ? "." : "", digits + 1, point - 1);
    } else if (point <= 0) {
        buffer_printf(out, "0.%.*s%s", -point, zeros, digits);
    } else if (point >= count) {
        buffer_printf(out, "%s%.*s.0", digits, point - count, zeros);
    } else {
        buffer_printf(out, "%.*s.%s", point, digits, digits + point);
    }
}

void json_append_python_float(Buffer *out, double value) {
    if (isfinite(value)) {
        append_finite(out, value, false);
    } else {
        buffer_append_text(out, isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
    }
}

static void append_escape(Buffer *out, char byte) {
    static const char meanings[] = "\"\\\b\f\n\r\t";
    static const char names[] = "\"\\bfnrt";
    const char *meaning = byte ? strchr(meanings, byte) : NULL;
    if (meaning) {
        buffer_append(out, (char[]){'\\', names[meaning - meanings]}, 2);
    } else {
        buffer_printf(out, "\\u%04x", (unsigned)byte);
    }
}

static void append_string(Buffer *out, Slice text) {
    buffer_append_byte(out, '"');
    size_t done = 0;
    for (size_t at = 0; at < text.length; at++) {
        char byte = text.bytes[at];
        if (byte == '"' || byte == '\\' || (uint8_t)byte < ' ') {
            utf8_append_repaired(out, (Slice){text.bytes + done, at - done}, false);
            append_escape(out, byte);
            done = at + 1;
        }
    }
    if (done < text.length) {
        utf8_append_repaired(out, (Slice){text.bytes + done, text.length - done}, false);
    }
    buffer_append_byte(out, '"');
}

static void break_line(JsonWriter *writer) {
    if (writer->indent > 0) {
        buffer_printf(writer->out, "\n%*s", writer->indent * writer->depth, "");
    }
}

static void separate(JsonWriter *writer) {
    if (writer->depth == 0) {
        return;
    }
    if (writer->has_sibling) {
        buffer_append_byte(writer->out, ',');
    }
    break_line(writer);
}

void json_write_key(JsonWriter *writer, Slice key) {
    separate(writer);
    append_string(writer->out, key);
    buffer_append_text(writer->out, writer->indent > 0 ? ": " : ":");
    writer->has_key = true;
}

static void begin_value(JsonWriter *writer, const char *key) {
    if (key) {
        json_write_key(writer, slice_of(key));
    } else if (!writer->has_key) {
        separate(writer);
    }
    writer->has_key = false;
    writer->has_sibling = true;
}

static void begin_container(JsonWriter *writer, const char *key, char bracket) {
    begin_value(writer, key);
    buffer_append_byte(writer->out, bracket);
    writer->depth++;
    writer->has_sibling = false;
}

static void end_container(JsonWriter *writer, char bracket) {
    writer->depth--;
    if (writer->has_sibling) {
        break_line(writer);
    }
    buffer_append_byte(writer->out, bracket);
    writer->has_sibling = true;
}

void json_begin_object(JsonWriter *writer, const char *key) {
    begin_container(writer, key, '{');
}

void json_end_object(JsonWriter *writer) {
    end_container(writer, '}');
}

void json_begin_array(JsonWriter *writer, const char *key) {
    begin_container(writer, key, '[');
}

void json_end_array(JsonWriter *writer) {
    end_container(writer, ']');
}

static void write_literal(JsonWriter *writer, const char *key, const char *literal) {
    begin_value(writer, key);
    buffer_append_text(writer->out, literal);
}

void json_write_null(JsonWriter *writer, const char *key) {
    write_literal(writer, key, "null");
}

void json_write_bool(JsonWriter *writer, const char *key, bool value) {
    write_literal(writer, key, value ? "true" : "false");
}

void json_write_int(JsonWriter *writer, const char *key, int64_t value) {
    begin_value(writer, key);
    buffer_printf(writer->out, "%" PRId64, value);
}

static void write_real(JsonWriter *writer, const char *key, double value, bool as_float) {
    if (!isfinite(value)) {
        json_write_null(writer, key);
        return;
    }
    begin_value(writer, key);
    append_finite(writer->out, value, as_float);
}

void json_write_double(JsonWriter *writer, const char *key, double value) {
    write_real(writer, key, value, false);
}

void json_write_float(JsonWriter *writer, const char *key, float value) {
    write_real(writer, key, value, true);
}

void json_write_slice(JsonWriter *writer, const char *key, Slice value) {
    begin_value(writer, key);
    append_string(writer->out, value);
}

void json_write_text(JsonWriter *writer, const char *key, const char *value) {
    json_write_slice(writer, key, slice_of(value));
}

void json_write_tree(JsonWriter *writer, const char *key, const Json *value) {
    switch (value ? value->type : JSON_NULL) {
    case JSON_NULL:
        json_write_null(writer, key);
        break;
    case JSON_BOOL:
        json_write_bool(writer, key, value->boolean);
        break;
    case JSON_NUMBER:
        write_literal(writer, key, value->text.bytes);
        break;
    case JSON_STRING:
        json_write_slice(writer, key, value->text);
        break;
    case JSON_ARRAY:
        json_begin_array(writer, key);
        for (size_t i = 0; i < value->count; i++) {
            json_write_tree(writer, NULL, &value->items[i]);
        }
        json_end_array(writer);
        break;
    case JSON_OBJECT:
        json_begin_object(writer, key);
        for (size_t i = 0; i < value->count; i++) {
            json_write_key(writer, value->members[i].key);
            json_write_tree(writer, NULL, &value->members[i].value);
        }
        json_end_object(writer);
        break;
    }
}
