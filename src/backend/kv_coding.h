// How a sequence keeps the keys and values of its full-attention layers.
#pragma once

typedef enum {
    KV_PLAIN, // F16 or F32, as they are.
    KV_K8V8, // Compressed as kv_codebook.h describes, to so many bits a key's and a value's number.
    KV_K8V4,
    KV_K4V4,
    KV_CODINGS,
} KvCoding;
