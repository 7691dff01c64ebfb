#include <png.h>

#include "base/checked.h"
#include "media/image_formats.h"

typedef struct {
    png_structp state;
    png_infop info;
    jmp_buf escape;
    Slice unread;
    uint8_t *rows;
    Budget *budget;
    bool lacks_memory;
    Error *error;
} Png;

static png_voidp allocate(png_structp state, png_alloc_size_t size) {
    Png *png = png_get_mem_ptr(state);
    void *block = budget_alloc(png->budget, size, png->error);
    png->lacks_memory = !block;
    return block;
}

static void release(png_structp state, png_voidp block) {
    (void)state;
    budget_free(block);
}

static void fail(png_structp state, png_const_charp cause) {
    Png *png = png_get_error_ptr(state);
    if (!png->lacks_memory) {
        error_format(png->error, ERROR_INVALID, "the PNG file is damaged: %s", cause);
    }
    longjmp(png->escape, 1);
}

static void ignore_warning(png_structp state, png_const_charp warning) {
    (void)state;
    (void)warning;
}

static void read_bytes(png_structp state, png_bytep bytes, size_t count) {
    Slice *unread = png_get_io_ptr(state);
    if (count > unread->length) {
        png_error(state, "it ends early");
    }
    memcpy(bytes, unread->bytes, count);
    *unread = (Slice){unread->bytes + count, unread->length - count};
}

static bool start(Png *png) {
    png->state = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, png, fail, ignore_warning, png,
                                          allocate, release);
    png->info = png_create_info_struct(png->state);
    if (!png->info) {
        return error_set(png->error, ERROR_MEMORY, "there is no memory to decode a PNG file");
    }
    png_set_read_fn(png->state, &png->unread, read_bytes);
    // Our own limits follow, with a better message.
    png_set_user_limits(png->state, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    // Text and profiles would be inflated for nothing.
    png_set_keep_unknown_chunks(png->state, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(png->state, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf",
                                1);
    png_read_info(png->state, png->info);
    return true;
}

// An interlaced image has no finished row before its last pass, so it is held whole.
static bool read_rows(Png *png, Resizer *resizer) {
    png_set_expand(png->state);
    png_set_strip_16(png->state);
    png_set_gray_to_rgb(png->state);
    int passes = png_set_interlace_handling(png->state);
    png_read_update_info(png->state, png->info);
    size_t height = png_get_image_height(png->state, png->info);
    size_t row_size = png_get_rowbytes(png->state, png->info);
    size_t stride = passes > 1 ? row_size : 0;
    bool has_alpha = png_get_channels(png->state, png->info) == 4;
    png->rows = budget_alloc(png->budget, size_max(stride * height, row_size), png->error);
    for (int pass = 1; png->rows && pass <= passes; pass++) {
        for (size_t y = 0; y < height; y++) {
            uint8_t *row = png->rows + y * stride;
            png_read_row(png->state, row, NULL);
            if (pass == passes && has_alpha) {
                resizer_add_rgba(resizer, row);
            } else if (pass == passes) {
                resizer_add_rgb(resizer, row);
            }
        }
    }
    return png->rows != NULL;
}

// Without a resizer, it stops after the header.
static bool attempt(Png *png, Resizer *resizer) {
    if (setjmp(png->escape)) {
        return false;
    }
    return start(png) && (!resizer || read_rows(png, resizer));
}

static bool read_header(Budget *budget, Slice file, ImageHeader *header, Error *error) {
    Png png = {.unread = file, .budget = budget, .error = error};
    bool ok = attempt(&png, NULL);
    if (ok) {
        png_uint_32 length = 0;
        png_bytep exif = NULL;
        png_get_eXIf_1(png.state, png.info, &length, &exif);
        header->size.width = png_get_image_width(png.state, png.info);
        header->size.height = png_get_image_height(png.state, png.info);
        header->orientation = orientation_from_exif((Slice){(const char *)exif, length});
    }
    png_destroy_read_struct(&png.state, &png.info, NULL);
    return ok;
}

static bool decode(Budget *budget, Slice file, Resizer *resizer, Error *error) {
    Png png = {.unread = file, .budget = budget, .error = error};
    bool ok = attempt(&png, resizer);
    png_destroy_read_struct(&png.state, &png.info, NULL);
    budget_free(png.rows);
    return ok;
}

const ImageFormat PNG_FORMAT = {read_header, decode};
