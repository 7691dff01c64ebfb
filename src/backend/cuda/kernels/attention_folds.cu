// Folds the segments that separate blocks attended to.
#include "backend/cuda/kernels/softmax.cuh"

// A warp's worth of segments, fetched in one trip: a softmax a lane, and this thread's column of
// all their sums. Those past the last are empty.
struct SegmentBatch {
    PartialSoftmax softmax;
    float sums[WARP_LANES];

    MEMBER SegmentBatch(const AttendTask &task, size_t first, int32_t count, uint32_t column) {
        uint32_t width = task.store.cache.width;
        const float *own = task.sums + first * width + column;
        softmax = (int32_t)lane_index() < count ? task.softmaxes[first + lane_index()]
                                                : PartialSoftmax{NO_SCORE, 0};
#pragma unroll
        for (int32_t i = 0; i < WARP_LANES; i++) {
            sums[i] = i < count ? own[i * width] : 0.0F;
        }
    }

    // Only the sums' order matters, so each lane works out one segment's factors.
    MEMBER void fold_into(PartialSoftmax &whole, float &sum) const {
        float largest = __shfl_up_sync(ALL_LANES, softmax.largest, 1);
        largest = lane_index() == 0 ? whole.largest : largest;
#pragma unroll
        for (uint32_t distance = 1; distance < WARP_LANES; distance *= 2) {
            largest = fmaxf(largest, __shfl_up_sync(ALL_LANES, largest, distance));
        }
        Fold own = Fold::of(largest, softmax.largest);
        whole.largest = __shfl_sync(ALL_LANES, largest, WARP_LANES - 1);
#pragma unroll
        for (int32_t i = 0; i < WARP_LANES; i++) {
            Fold fold = {__shfl_sync(ALL_LANES, own.before, i),
                         __shfl_sync(ALL_LANES, own.added, i)};
            whole.total = fold(whole.total, __shfl_sync(ALL_LANES, softmax.total, i));
            sum = fold(sum, sums[i]);
        }
    }
};

KERNEL(fold_segments, AttendTask, STRIP_COLUMNS, 1) {
    release_next();
    const CacheView &cache = task.store.cache;
    QueryBlock block = task.blocks[blockIdx.y];
    uint32_t kv_head = blockIdx.z / task.block_queries;
    uint32_t query = blockIdx.z % task.block_queries;
    uint32_t index = query_index(task, block.first + query, kv_head);
    uint32_t column = blockIdx.x * STRIP_COLUMNS + threadIdx.x;
    Range segments = segments_of(cache, tiles_of(slots_seen(cache, block)));
    int32_t count = (int32_t)(segments.end - segments.first);
    size_t first = partials_index(task, kv_head, query);
    await_inputs();
    if (query >= block.count) {
        return;
    }
    float gate = is_gated(task) && column < cache.head_size ? query_gates(task, index)[column] : 0;
    PartialSoftmax whole = {NO_SCORE, 0};
    float sum = 0;
    SegmentBatch batch(task, first, count, column);
    for (int32_t done = WARP_LANES; done < count; done += WARP_LANES) {
        SegmentBatch next(task, first + done, count - done, column);
        batch.fold_into(whole, sum);
        batch = next;
    }
    batch.fold_into(whole, sum);
    if (column < cache.head_size) {
        task.out[(size_t)index * cache.head_size + column] = finished(task, sum, whole.total, gate);
    }
}
