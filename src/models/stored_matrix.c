#include "models/stored_matrix.h"

#include <stdio.h>

#include "models/quantization.h"

#define WORD_BITS 32

typedef struct {
    char text[160];
} ShapeText;

static ShapeText shape_text(const size_t *shape, size_t rank) {
    ShapeText out = {""};
    for (size_t i = 0; i < rank; i++) {
        size_t length = strlen(out.text);
        snprintf(out.text + length, sizeof out.text - length, "%s%zu", i ? ", " : "", shape[i]);
    }
    return out;
}

static bool check_shape(const Tensor *tensor, const size_t *shape, size_t rank, Error *error) {
    if (tensor->rank == rank && memcmp(tensor->shape, shape, rank * sizeof *shape) == 0) {
        return true;
    }
    ShapeText found = shape_text(tensor->shape, tensor->rank);
    ShapeText wanted = shape_text(shape, rank);
    return error_set(error, ERROR_INVALID,
                     "%s: tensor %s has shape [%s], but config.json calls for [%s]", tensor->path,
                     tensor->name, found.text, wanted.text);
}

bool stored_floats_check(const Tensor *tensor, const size_t *shape, size_t rank, Error *error) {
    if (!tensor_is_float(tensor)) {
        return error_set(error, ERROR_UNSUPPORTED,
                         "%s: tensor %s is %s; Apus reads F32, F16 and BF16 here", tensor->path,
                         tensor->name, tensor->type_name);
    }
    return check_shape(tensor, shape, rank, error);
}

bool stored_tokens_check(const Tensor *tensor, size_t count, Error *error) {
    if (tensor->type != TENSOR_I32 && tensor->type != TENSOR_I64) {
        return error_set(error, ERROR_UNSUPPORTED,
                         "%s: tensor %s is %s; Apus reads I32 and I64 here", tensor->path,
                         tensor->name, tensor->type_name);
    }
    return check_shape(tensor, &count, 1, error);
}

bool stored_token_read(const Tensor *tensor, const void *bytes, size_t index, int64_t *token,
                       Error *error) {
    *token = tensor_integer(tensor, bytes, index);
    return (uint64_t)*token < tensor->shape[0] ||
           error_set(error, ERROR_INVALID, "%s: tensor %s lists token %lld, in a vocabulary of %zu",
                     tensor->path, tensor->name, (long long)*token, tensor->shape[0]);
}

// The length of a tensor's rows, or 0 if it has the wrong rank or they are too long.
static size_t row_length(const Tensor *tensor, size_t rank, size_t most) {
    return tensor->rank == rank && tensor->shape[rank - 1] <= most ? tensor->shape[rank - 1] : 0;
}

// Scales of one byte belong to the modes other than affine, which differ in width or in group.
static Encoding derive_encoding(const Tensor *scales, size_t bits, size_t group) {
    if (scales->type != TENSOR_U8) {
        return ENCODING_AFFINE;
    }
    if (bits == mode_format(ENCODING_MXFP8).bits) {
        return ENCODING_MXFP8;
    }
    return group == mode_format(ENCODING_NVFP4).group ? ENCODING_NVFP4 : ENCODING_MXFP4;
}

// The width of a code and of a group follow from the shapes and the known number of columns.
static bool derive_format(const StoredMatrix *stored, size_t columns, size_t rank,
                          WeightFormat *format, Error *error) {
    const Tensor *codes = stored->values;
    const Tensor *scales = stored->scales;
    size_t words = row_length(codes, rank, columns);
    size_t groups = row_length(scales, rank, columns);
    size_t bits = words * WORD_BITS / columns;
    size_t group = groups ? columns / groups : 0;
    *format = (WeightFormat){derive_encoding(scales, bits, group),
                             tensor_is_float(scales) ? (ScalarType)scales->type : SCALAR_F32, bits,
                             group};
    bool affine = format->encoding == ENCODING_AFFINE;
    WeightFormat usual = mode_format(format->encoding);
    if (!(affine ? affine_bits_supported(bits) : bits == usual.bits) ||
        words * WORD_BITS != bits * columns) {
        ShapeText found = shape_text(codes->shape, codes->rank);
        return error_set(error, ERROR_UNSUPPORTED,
                         "%s: tensor %s has shape [%s], which is not %zu columns of %s bits",
                         codes->path, codes->name, found.text, columns,
                         affine ? "2, 3, 4, 5, 6 or 8" : "4 or 8");
    }
    if (!(affine ? affine_group_supported(group) : group == usual.group) ||
        groups * group != columns) {
        ShapeText found = shape_text(scales->shape, scales->rank);
        return error_set(error, ERROR_UNSUPPORTED,
                         "%s: tensor %s has shape [%s], which is not %zu columns in groups of %s",
                         scales->path, scales->name, found.text, columns,
                         affine ? "32, 64 or 128" : "32, or 16 at 4 bits, as U8 scales must be");
    }
    return true;
}

static bool report_missing(const Tensor *values, const char *suffix, Error *error) {
    const char *dot = strrchr(values->name, '.');
    int stem = (int)(dot ? (size_t)(dot - values->name) : strlen(values->name));
    return error_set(error, ERROR_INVALID,
                     "%s: tensor %.*s.%s is missing, and config.json calls for it", values->path,
                     stem, values->name, suffix);
}

// `shape` is that of the scales.
static bool check_scales(const StoredMatrix *stored, const size_t *shape, size_t rank,
                         Encoding encoding, Error *error) {
    const Tensor *scales = stored->scales;
    const Tensor *biases = stored->biases;
    if (encoding != ENCODING_AFFINE) {
        return biases ? error_set(error, ERROR_INVALID,
                                  "%s: tensor %s is U8, as in %s, which has no place for %s",
                                  scales->path, scales->name, encoding_mode(encoding), biases->name)
                      : check_shape(scales, shape, rank, error);
    }
    if (!biases) {
        return report_missing(stored->values, "biases", error);
    }
    if (!stored_floats_check(scales, shape, rank, error) ||
        !stored_floats_check(biases, shape, rank, error)) {
        return false;
    }
    if (biases->type != scales->type) {
        return error_set(error, ERROR_UNSUPPORTED, "%s: tensor %s is %s, but its scales are %s",
                         biases->path, biases->name, biases->type_name, scales->type_name);
    }
    return true;
}

static bool check_quantized_shapes(const StoredMatrix *stored, const size_t *shape, size_t rank,
                                   WeightFormat format, Error *error) {
    size_t wanted[TENSOR_MAX_RANK];
    memcpy(wanted, shape, rank * sizeof *shape);
    wanted[rank - 1] = shape[rank - 1] * format.bits / WORD_BITS;
    if (!check_shape(stored->values, wanted, rank, error)) {
        return false;
    }
    wanted[rank - 1] = shape[rank - 1] / format.group;
    return check_scales(stored, wanted, rank, format.encoding, error);
}

bool stored_matrix_check(const StoredMatrix *stored, const size_t *shape, size_t rank,
                         const Json *config, const char *module, WeightFormat *format,
                         Error *error) {
    const Tensor *values = stored->values;
    if (!stored->scales) {
        if (values->type == TENSOR_U32) {
            return report_missing(values, "scales", error);
        }
        *format = (WeightFormat){.scalar = (ScalarType)values->type};
        return stored_floats_check(values, shape, rank, error);
    }
    if (values->type != TENSOR_U32) {
        return error_set(error, ERROR_INVALID,
                         "%s: tensor %s has scales, so it must be U32, not %s", values->path,
                         values->name, values->type_name);
    }
    if (!derive_format(stored, shape[rank - 1], rank, format, error) ||
        !check_quantized_shapes(stored, shape, rank, *format, error)) {
        return false;
    }
    if (!quantization_allows(config, module, *format)) {
        return error_set(
            error, ERROR_INVALID,
            "%s: tensor %s has %zu bits in groups of %zu (%s), but quantization in config.json says otherwise",
            values->path, values->name, format->bits, format->group,
            encoding_mode(format->encoding));
    }
    return true;
}
