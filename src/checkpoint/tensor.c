#include "checkpoint/tensor.h"

#include <errno.h>
#include <unistd.h>

#include "base/checked.h"

// The types that Apus computes with come first, in the order of TensorType.
static const TensorEncoding ENCODINGS[] = {
    {"F32", TENSOR_F32, 32},
    {"F16", TENSOR_F16, 16},
    {"BF16", TENSOR_BF16, 16},
    {"U32", TENSOR_U32, 32},
    {"U8", TENSOR_U8, 8},
    {"I32", TENSOR_I32, 32},
    {"I64", TENSOR_I64, 64},
    {"BOOL", TENSOR_OTHER, 8},
    {"I8", TENSOR_OTHER, 8},
    {"U16", TENSOR_OTHER, 16},
    {"I16", TENSOR_OTHER, 16},
    {"U64", TENSOR_OTHER, 64},
    {"F64", TENSOR_OTHER, 64},
    {"C64", TENSOR_OTHER, 64},
    {"F4", TENSOR_OTHER, 4},
    {"F6_E2M3", TENSOR_OTHER, 6},
    {"F6_E3M2", TENSOR_OTHER, 6},
    {"F8_E4M3", TENSOR_OTHER, 8},
    {"F8_E5M2", TENSOR_OTHER, 8},
    {"F8_E8M0", TENSOR_OTHER, 8},
    {"F8_E4M3FNUZ", TENSOR_OTHER, 8},
    {"F8_E5M2FNUZ", TENSOR_OTHER, 8},
};

const TensorEncoding *tensor_encoding_named(Slice name) {
    for (size_t i = 0; i < COUNT_OF(ENCODINGS); i++) {
        if (slice_is(name, ENCODINGS[i].name)) {
            return &ENCODINGS[i];
        }
    }
    return NULL;
}

const TensorEncoding *tensor_encoding_of(TensorType type) {
    return &ENCODINGS[type];
}

size_t tensor_encoding_size(const TensorEncoding *encoding, const size_t *shape, size_t rank) {
    size_t bits = encoding->bits;
    for (size_t axis = 0; axis < rank; axis++) {
        bits = size_mul(bits, shape[axis]);
    }
    return bits % 8 == 0 ? bits / 8 : SIZE_MAX;
}

bool tensor_read(const Tensor *tensor, size_t offset, size_t size, void *out, Error *error) {
    if (size_add(offset, size) > tensor->size) {
        return error_set(error, ERROR_INVALID, "%s: %s has only %zu bytes", tensor->path,
                         tensor->name, tensor->size);
    }
    for (size_t done = 0; done < size;) {
        off_t position = (off_t)(tensor->offset + offset + done);
        ssize_t count = pread(tensor->descriptor, (char *)out + done, size - done, position);
        if (count > 0) {
            done += (size_t)count;
        } else if (count == 0) {
            return error_set(error, ERROR_IO, "%s: the file now ends inside %s", tensor->path,
                             tensor->name);
        } else if (errno != EINTR) {
            return error_from_errno(error, "%s: cannot read %s", tensor->path, tensor->name);
        }
    }
    return true;
}
