// Attention over F32 keys and values, all in float32. It is for comparisons, so it is plain: warps
// take a query's slots in turn, and their results are folded in order.
#include "backend/cuda/kernels/softmax.cuh"

#define EXACT_WARPS (EXACT_THREADS / WARP_LANES)

using WideHead = Head<WIDEST_HEAD, 1>;

DEVICE PartialSoftmax attend_own_slots(const AttendTask &task, const WideHead &query,
                                       WideHead &sums) {
    const CacheView &cache = task.store.cache;
    const DeviceRow &row = cache.rows[blockIdx.x];
    PartialSoftmax softmax = {NO_SCORE, 0};
    for (uint32_t slot = first_visible(cache.window, row.slot) + warp_index();
         slot <= row.last_visible; slot += EXACT_WARPS) {
        const uint8_t *page = (const uint8_t *)row.pages[cache.kind][slot / PAGE_SLOTS];
        uint32_t key_row = blockIdx.y / task.group * 2 * PAGE_SLOTS + slot % PAGE_SLOTS;
        const float *key = (const float *)(page + cache.page_offset) + key_row * cache.width;
        WideHead value = WideHead::load(cache, key + PAGE_SLOTS * cache.width);
        Fold fold = Fold::of(softmax.largest, query.dot(WideHead::load(cache, key)) * task.scale);
        softmax.total = fold(softmax.total, 1);
#pragma unroll
        for (uint32_t i = 0; i < WideHead::COUPLES; i++) {
            sums.first[i] = fold(sums.first[i], value.first[i]);
            sums.second[i] = fold(sums.second[i], value.second[i]);
        }
    }
    return softmax;
}

KERNEL(attend_exact, AttendTask, EXACT_THREADS, 1) {
    __shared__ PartialSoftmax softmaxes[EXACT_WARPS];
    __shared__ float warp_sums[EXACT_WARPS][WIDEST_HEAD];
    release_next();
    await_inputs();
    const CacheView &cache = task.store.cache;
    uint32_t index = blockIdx.x * gridDim.y + blockIdx.y;
    WideHead query = WideHead::load(cache, query_input(task, index));
    query.multiply(WideHead::weights_of(cache, task.queries),
                   query.norm_factor(cache, task.queries.epsilon));
    query.rotate(WideHead::turns_of(cache, blockIdx.x));
    WideHead sums = {};
    PartialSoftmax own = attend_own_slots(task, query, sums);
    sums.write(cache, WIDEST_HEAD, warp_sums[warp_index()]);
    if (lane_index() == 0) {
        softmaxes[warp_index()] = own;
    }
    __syncthreads();
    for (uint32_t column = threadIdx.x; column < cache.head_size; column += EXACT_THREADS) {
        PartialSoftmax whole = {NO_SCORE, 0};
        float sum = 0;
        for (uint32_t warp = 0; warp < EXACT_WARPS; warp++) {
            Fold fold = Fold::of(whole.largest, softmaxes[warp].largest);
            whole.total = fold(whole.total, softmaxes[warp].total);
            sum = fold(sum, warp_sums[warp][column]);
        }
        float gate = is_gated(task) ? query_gates(task, index)[column] : 0;
        task.out[(size_t)index * cache.head_size + column] = finished(task, sum, whole.total, gate);
    }
}
