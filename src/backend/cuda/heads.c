// What happens to attention heads before they meet: norms, rotation, and writing to the cache.
#include "backend/cuda/device.h"
#include "backend/cuda/kernels/kv_layout.h"

static size_t kv_width(KvFormat format) {
    size_t width = STRIP_COLUMNS;
    while (width < format.head_size) {
        width *= 2;
    }
    return format.scalar == SCALAR_F32 ? format.head_size : width;
}

size_t cuda_kv_page_size(KvFormat format) {
    return format.heads * 2 * KV_PAGE_TOKENS * kv_width(format) * scalar_size(format.scalar);
}
