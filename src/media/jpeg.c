#include <setjmp.h>
#include <stdio.h>

// It needs stdio.h first.
#include <jpeglib.h>

// And this needs the library's settings.
#include <jerror.h>

#include "base/checked.h"
#include "media/image_formats.h"

// Encoders write about ten. Each is a pass over the whole image, however few bytes it has.
#define MAX_SCANS 100
// libjpeg takes no allocator. Beside coefficients it keeps tables, and a few dozen rows.
#define TABLES_SIZE (256 * KIB)
#define BYTES_A_COLUMN 256

typedef struct {
    struct jpeg_decompress_struct state;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    Budget *budget;
    size_t charged;
    Slice exif;
    Error *error;
} Jpeg;

static void fail(j_common_ptr state) {
    Jpeg *jpeg = state->client_data;
    char cause[JMSG_LENGTH_MAX];
    jpeg->errors.format_message(state, cause);
    switch (jpeg->errors.msg_code) {
    case JERR_OUT_OF_MEMORY:
        error_format(jpeg->error, ERROR_MEMORY, "the system has no memory to decode a JPEG file");
        break;
    case JERR_BAD_PRECISION:
    case JERR_SOF_UNSUPPORTED:
    case JERR_IMAGE_TOO_BIG:
        error_format(jpeg->error, ERROR_UNSUPPORTED, "the JPEG file cannot be read: %s", cause);
        break;
    default:
        error_format(jpeg->error, ERROR_INVALID, "the JPEG file is damaged: %s", cause);
    }
    longjmp(jpeg->escape, 1);
}

// After these warnings libjpeg would make up pixels. The others are quirks of working cameras.
static void warn(j_common_ptr state, int level) {
    int code = state->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER ||
                      code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC)) {
        fail(state);
    }
}

static void count_scans(j_common_ptr state) {
    Jpeg *jpeg = state->client_data;
    if (jpeg->state.input_scan_number > MAX_SCANS) {
        error_format(jpeg->error, ERROR_INVALID, "the JPEG file has over %d scans", MAX_SCANS);
        longjmp(jpeg->escape, 1);
    }
}

// The whole file is the source's buffer, so the marker is read where it lies.
static boolean note_exif(j_decompress_ptr state) {
    Jpeg *jpeg = state->client_data;
    const JOCTET *bytes = state->src->next_input_byte;
    size_t left = state->src->bytes_in_buffer;
    size_t length = left < 2 ? 0 : (size_t)bytes[0] << 8 | bytes[1];
    if (length < 2 || length > left) {
        jpeg->errors.msg_code = JERR_BAD_LENGTH;
        fail((j_common_ptr)state);
        return FALSE;
    }
    Slice contents = {(const char *)bytes + 2, length - 2};
    if (!jpeg->exif.bytes && slice_starts_with(contents, "Exif")) {
        jpeg->exif = contents;
    }
    state->src->skip_input_data(state, (long)length);
    return TRUE;
}

static void start(Jpeg *jpeg, Slice file) {
    jpeg->state.err = jpeg_std_error(&jpeg->errors);
    jpeg->state.client_data = jpeg;
    jpeg->errors.error_exit = fail;
    jpeg->errors.emit_message = warn;
    jpeg_create_decompress(&jpeg->state);
    jpeg->progress.progress_monitor = count_scans;
    jpeg->state.progress = &jpeg->progress;
    jpeg_mem_src(&jpeg->state, (const unsigned char *)file.bytes, file.length);
    jpeg_set_marker_processor(&jpeg->state, JPEG_APP0 + 1, note_exif);
    jpeg_read_header(&jpeg->state, TRUE);
}

// A file of several scans has all of its coefficients in memory at once.
static size_t working_size(j_decompress_ptr state) {
    size_t size = TABLES_SIZE + (size_t)state->image_width * BYTES_A_COLUMN;
    for (int i = 0; jpeg_has_multiple_scans(state) && i < state->num_components; i++) {
        const jpeg_component_info *part = &state->comp_info[i];
        size += size_round_up(part->width_in_blocks, (size_t)part->h_samp_factor) *
                size_round_up(part->height_in_blocks, (size_t)part->v_samp_factor) * sizeof(JBLOCK);
    }
    return size;
}

// Inks are stored inverted, as Photoshop writes them.
static void inks_to_rgb(uint8_t *row, size_t width) {
    for (size_t x = 0; x < width; x++) {
        unsigned white = row[x * 4 + 3];
        for (size_t channel = 0; channel < 3; channel++) {
            row[x * 3 + channel] = (uint8_t)((row[x * 4 + channel] * white + 127) / 255);
        }
    }
}

static bool read_rows(Jpeg *jpeg, Resizer *resizer) {
    j_decompress_ptr state = &jpeg->state;
    size_t size = working_size(state);
    if (!budget_charge(jpeg->budget, size, jpeg->error)) {
        return false;
    }
    jpeg->charged = size;
    bool has_inks = state->num_components == 4;
    state->out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(state);
    JSAMPARRAY row =
        state->mem->alloc_sarray((j_common_ptr)state, JPOOL_IMAGE, state->output_width * 4, 1);
    while (state->output_scanline < state->output_height) {
        jpeg_read_scanlines(state, row, 1);
        if (has_inks) {
            inks_to_rgb(row[0], state->output_width);
        }
        resizer_add_rgb(resizer, row[0]);
    }
    return true;
}

// Without a resizer, it stops after the header.
static bool attempt(Jpeg *jpeg, Slice file, Resizer *resizer) {
    if (setjmp(jpeg->escape)) {
        return false;
    }
    start(jpeg, file);
    return !resizer || read_rows(jpeg, resizer);
}

static bool read_header(Budget *budget, Slice file, ImageHeader *header, Error *error) {
    Jpeg jpeg = {.budget = budget, .error = error};
    bool ok = attempt(&jpeg, file, NULL);
    header->size = (Extent){jpeg.state.image_width, jpeg.state.image_height};
    header->orientation = orientation_from_exif(jpeg.exif);
    jpeg_destroy_decompress(&jpeg.state);
    return ok;
}

static bool decode(Budget *budget, Slice file, Resizer *resizer, Error *error) {
    Jpeg jpeg = {.budget = budget, .error = error};
    bool ok = attempt(&jpeg, file, resizer);
    jpeg_destroy_decompress(&jpeg.state);
    budget_refund(budget, jpeg.charged);
    return ok;
}

const ImageFormat JPEG_FORMAT = {read_header, decode};
