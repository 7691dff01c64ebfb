// Folds the segments that separate blocks attended to.
#include "backend/cuda/kernels/softmax.cuh"

#define UNROLLED_SEGMENTS 8

struct alignas(16) SegmentFactors {
    Fold fold;
    float total;
};

// Only the sums must be taken in order, which one warp does. All threads fetch them, and work out
// the factors of a segment each.
struct SegmentFolder {
    const AttendTask &task;
    PartialSoftmax whole;
    float sum;

    MEMBER static SegmentFactors *factors() {
        return (SegmentFactors *)shared_memory();
    }

    // [segments][the block's columns]
    MEMBER static float *sums() {
        return (float *)(factors() + blockDim.x);
    }

    // Segments past the last are empty.
    MEMBER void fetch_sums(size_t first, uint32_t count) const {
        constexpr uint32_t CHUNKS = WARP_LANES * sizeof(float) / CHUNK_BYTES;
        uint32_t width = task.store.cache.width;
        uint32_t column = threadIdx.x % CHUNKS * (WARP_LANES / CHUNKS);
        const float *from = task.sums + first * width + blockIdx.x * WARP_LANES + column;
#pragma unroll
        for (uint32_t i = 0; i < CHUNKS; i++) {
            uint32_t segment = (threadIdx.x + i * blockDim.x) / CHUNKS;
            copy_async_or_zero(sums() + segment * WARP_LANES + column, from + segment * width,
                               segment < count);
        }
        commit_copies();
    }

    MEMBER void find_factors(PartialSoftmax own) {
        __shared__ float of_warps[FOLD_MOST_THREADS / WARP_LANES];
        uint32_t warps = blockDim.x / WARP_LANES;
        float through = own.largest;
#pragma unroll
        for (uint32_t distance = 1; distance < WARP_LANES; distance *= 2) {
            through = fmaxf(through, __shfl_up_sync(ALL_LANES, through, distance));
        }
        if (lane_index() == WARP_LANES - 1) {
            of_warps[warp_index()] = through;
        }
        float before = __shfl_up_sync(ALL_LANES, through, 1);
        before = lane_index() == 0 ? NO_SCORE : before;
        __syncthreads();
#pragma unroll 1
        for (uint32_t warp = 0; warp < warps; warp++) {
            before = warp == warp_index() ? fmaxf(before, whole.largest) : before;
            whole.largest = fmaxf(whole.largest, of_warps[warp]);
        }
        factors()[threadIdx.x] = {Fold::of(before, own.largest), own.total};
    }

    MEMBER void add_in_order(uint32_t count) {
#pragma unroll 2
        for (uint32_t first = 0; first < count; first += UNROLLED_SEGMENTS) {
#pragma unroll
            for (uint32_t i = 0; i < UNROLLED_SEGMENTS; i++) {
                SegmentFactors segment = factors()[first + i];
                whole.total = segment.fold(whole.total, segment.total);
                sum = segment.fold(sum, sums()[(first + i) * WARP_LANES + lane_index()]);
            }
        }
    }

    // At most a segment for each thread.
    MEMBER void fold(size_t first, uint32_t count) {
        PartialSoftmax own = {NO_SCORE, 0};
        if (threadIdx.x < count) {
            own = task.softmaxes[first + threadIdx.x];
        }
        fetch_sums(first, count);
        find_factors(own);
        await_copies<0>();
        __syncthreads();
        if (warp_index() == 0) {
            add_in_order(count);
        }
        __syncthreads();
    }
};

KERNEL(fold_segments, AttendTask, FOLD_MOST_THREADS, 4) {
    release_next();
    const CacheView &cache = task.store.cache;
    QueryBlock block = task.blocks[blockIdx.y];
    uint32_t kv_head = blockIdx.z / task.block_queries;
    uint32_t query = blockIdx.z % task.block_queries;
    uint32_t index = query_index(task, block.first + query, kv_head);
    uint32_t column = blockIdx.x * WARP_LANES + threadIdx.x;
    bool writes = warp_index() == 0 && column < cache.head_size;
    Range segments = segments_of(cache, tiles_of(slots_seen(cache, block)));
    uint32_t count = segments.end - segments.first;
    size_t first = partials_index(task, kv_head, query);
    await_inputs();
    if (query >= block.count) {
        return;
    }
    float gate = writes && is_gated(task) ? query_gates(task, index)[column] : 0;
    SegmentFolder folder = {task, {NO_SCORE, 0}, 0};
#pragma unroll 1
    for (uint32_t done = 0; done < count; done += blockDim.x) {
        folder.fold(first + done, min(count - done, blockDim.x));
    }
    if (writes) {
        task.out[(size_t)index * cache.head_size + column] =
            finished(task, folder.sum, folder.whole.total, gate);
    }
}
