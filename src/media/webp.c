#include <webp/decode.h>
#include <webp/demux.h>

#include "base/checked.h"
#include "media/image_formats.h"

// libwebp takes no allocator. It keeps tables and a few rows, and for what is coded without loss,
// as alpha is, all of the pixels.
#define TABLES_SIZE (4 * MIB)
#define LOSSLESS_BYTES_A_PIXEL 6
#define LOSSY 1 // As WebPBitstreamFeatures numbers it.

typedef struct {
    ImageHeader header;
    // Of an animation, the first. It may cover only a part of the image.
    Slice frame;
    size_t left, top;
    bool needs_all_pixels;
} Webp;

static bool damaged(const char *cause, Error *error) {
    return error_set(error, ERROR_INVALID, "the WebP file is damaged: %s", cause);
}

static bool parse(Slice file, Webp *webp, Error *error) {
    WebPData data = {(const uint8_t *)file.bytes, file.length};
    WebPDemuxer *parts = WebPDemux(&data);
    WebPIterator frame = {0};
    WebPBitstreamFeatures features;
    bool ok =
        parts && WebPDemuxGetFrame(parts, 1, &frame) &&
        WebPGetFeatures(frame.fragment.bytes, frame.fragment.size, &features) == VP8_STATUS_OK;
    if (ok) {
        *webp = (Webp){
            .header.size = {WebPDemuxGetI(parts, WEBP_FF_CANVAS_WIDTH),
                            WebPDemuxGetI(parts, WEBP_FF_CANVAS_HEIGHT)},
            .frame = {(const char *)frame.fragment.bytes, frame.fragment.size},
            .left = (size_t)frame.x_offset,
            .top = (size_t)frame.y_offset,
            .needs_all_pixels = frame.has_alpha || features.format != LOSSY,
        };
        WebPChunkIterator exif;
        if (WebPDemuxGetChunk(parts, "EXIF", 1, &exif)) {
            webp->header.orientation =
                orientation_from_exif((Slice){(const char *)exif.chunk.bytes, exif.chunk.size});
            WebPDemuxReleaseChunkIterator(&exif);
        }
    }
    WebPDemuxReleaseIterator(&frame);
    WebPDemuxDelete(parts);
    return ok || damaged("it ends early, or its chunks are wrong", error);
}

static bool read_header(Budget *budget, Slice file, ImageHeader *header, Error *error) {
    (void)budget;
    Webp webp = {0};
    bool ok = parse(file, &webp, error);
    *header = webp.header;
    return ok;
}

static bool decode_frame(Budget *budget, const Webp *webp, uint8_t *canvas, Error *error) {
    Extent size = webp->header.size;
    size_t pixels = size.width * size.height;
    size_t working = TABLES_SIZE + (webp->needs_all_pixels ? pixels * LOSSLESS_BYTES_A_PIXEL : 0);
    if (!budget_charge(budget, working, error)) {
        return false;
    }
    size_t corner = (webp->top * size.width + webp->left) * 4;
    bool ok = WebPDecodeRGBAInto((const uint8_t *)webp->frame.bytes, webp->frame.length,
                                 canvas + corner, pixels * 4 - corner, (int)size.width * 4);
    budget_refund(budget, working);
    return ok || damaged("its pixels cannot be decoded", error);
}

static bool decode(Budget *budget, Slice file, Resizer *resizer, Error *error) {
    Webp webp = {0};
    if (!parse(file, &webp, error)) {
        return false;
    }
    Extent size = webp.header.size;
    uint8_t *canvas = budget_alloc(budget, size.width * size.height * 4, error);
    bool ok = canvas && decode_frame(budget, &webp, canvas, error);
    for (size_t y = 0; ok && y < size.height; y++) {
        resizer_add_rgba(resizer, canvas + y * size.width * 4);
    }
    budget_free(canvas);
    return ok;
}

const ImageFormat WEBP_FORMAT = {read_header, decode};
