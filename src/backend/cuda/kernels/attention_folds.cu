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

// The query that a block folds.
struct FoldedQuery {
    bool exists;
    uint32_t index; // Among the heads of all rows.
    size_t first;   // Of its partial results.
    uint32_t count;

    MEMBER explicit FoldedQuery(const AttendTask &task) {
        const CacheView &cache = task.store.cache;
        QueryBlock block = task.blocks[blockIdx.y];
        uint32_t kv_head = blockIdx.z / task.block_queries;
        uint32_t query = blockIdx.z % task.block_queries;
        Range segments = segments_of(cache, tiles_of(slots_seen(cache, block)));
        exists = query < block.count;
        index = query_index(task, block.first + query, kv_head);
        first = partials_index(task, kv_head, query);
        count = segments.end - segments.first;
    }

    MEMBER float gate_at(const AttendTask &task, uint32_t column) const {
        return is_gated(task) ? query_gates(task, index)[column] : 0;
    }

    MEMBER float &out(const AttendTask &task, uint32_t column) const {
        return task.out[(size_t)index * task.store.cache.head_size + column];
    }
};

KERNEL(fold_many_segments, AttendTask, FOLD_MOST_THREADS, 4) {
    release_next();
    FoldedQuery query(task);
    uint32_t column = blockIdx.x * WARP_LANES + threadIdx.x;
    bool writes = warp_index() == 0 && column < task.store.cache.head_size;
    await_inputs();
    if (!query.exists) {
        return;
    }
    float gate = writes ? query.gate_at(task, column) : 0;
    SegmentFolder folder = {task, {NO_SCORE, 0}, 0};
#pragma unroll 1
    for (uint32_t done = 0; done < query.count; done += blockDim.x) {
        folder.fold(query.first + done, min(query.count - done, blockDim.x));
    }
    if (writes) {
        query.out(task, column) = finished(task, folder.sum, folder.whole.total, gate);
    }
}

// Folds a thread's two columns of at most FOLD_BATCH segments, which it fetches in one trip.
DEVICE void fold_batch(const AttendTask &task, size_t first, uint32_t count, PartialSoftmax &whole,
                       float2 &sum) {
    uint32_t width = task.store.cache.width;
    const float *own = task.sums + first * width + 2 * threadIdx.x;
    PartialSoftmax softmaxes[FOLD_BATCH];
    float2 sums[FOLD_BATCH];
#pragma unroll
    for (uint32_t i = 0; i < FOLD_BATCH; i++) {
        softmaxes[i] = i < count ? task.softmaxes[first + i] : PartialSoftmax{NO_SCORE, 0};
        sums[i] = i < count ? *(const float2 *)(own + i * width) : float2{0, 0};
    }
#pragma unroll
    for (uint32_t i = 0; i < FOLD_BATCH; i++) {
        Fold fold = Fold::of(whole.largest, softmaxes[i].largest);
        whole.total = fold(whole.total, softmaxes[i].total);
        sum = {fold(sum.x, sums[i].x), fold(sum.y, sums[i].y)};
    }
}

KERNEL(fold_segments, AttendTask, WIDEST_HEAD / 2, 4) {
    release_next();
    FoldedQuery query(task);
    uint32_t column = 2 * threadIdx.x;
    await_inputs();
    if (!query.exists || column >= task.store.cache.head_size) {
        return;
    }
    float2 gates = {query.gate_at(task, column), query.gate_at(task, column + 1)};
    PartialSoftmax whole = {NO_SCORE, 0};
    float2 sum = {0, 0};
#pragma unroll 1
    for (uint32_t done = 0; done < query.count; done += FOLD_BATCH) {
        fold_batch(task, query.first + done, query.count - done, whole, sum);
    }
    query.out(task, column) = finished(task, sum.x, whole.total, gates.x);
    query.out(task, column + 1) = finished(task, sum.y, whole.total, gates.y);
}
