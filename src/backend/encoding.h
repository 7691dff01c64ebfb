// The kinds of weights. GPU kernels read this too.
#pragma once

typedef enum {
    ENCODING_FLOAT,
    ENCODING_AFFINE, // MLX's: weight = scale * code + bias, with a scale and a bias a group.
    // In MLX's other modes weight = element * scale. Both are small floats, and a scale is a byte.
    ENCODING_MXFP4, // E2M1 elements, E8M0 scales.
    ENCODING_NVFP4, // E2M1 elements, E4M3 scales.
    ENCODING_MXFP8, // E4M3 elements, E8M0 scales.
} Encoding;
