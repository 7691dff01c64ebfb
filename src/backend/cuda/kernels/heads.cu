#include "backend/cuda/kernels/heads.cuh"

// The angle is rounded to float32, as it was when the model was trained. sincosf reduces any angle
// without loss.
KERNEL(prepare_rotary, RotaryTask, HEADS_THREADS, 1) {
    release_next();
    uint32_t start = task.rows[blockIdx.x].position;
    GridPlace place = task.places ? task.places[blockIdx.x] : GridPlace{0, 0};
    float *turns = task.turns + blockIdx.x * 2 * task.pairs;
    await_inputs();
    for (uint32_t i = threadIdx.x; i < task.pairs; i += HEADS_THREADS) {
        float position = (float)(start + grid_offset(task.grid, place, i));
        sincosf(position * task.frequencies[i], &turns[task.pairs + i], &turns[i]);
    }
}

template <uint32_t WIDTH, uint32_t RUN>
DEVICE void store_head(const StoreTask &task, uint32_t index) {
    uint32_t heads = task.cache.heads;
    NewHead<WIDTH, RUN> head(task, index / 2 / heads, index / 2 % heads, index % 2);
    if (task.exact) {
        head.write_f32();
    } else {
        head.write_f16(task.cache.width, nullptr, 0);
    }
}

KERNEL(store_kv, StoreTask, HEADS_THREADS, 6) {
    release_next();
    uint32_t index = blockIdx.x * (HEADS_THREADS / WARP_LANES) + warp_index();
    if (index >= task.row_count * task.cache.heads * 2) {
        await_inputs();
    } else if (!moves_vectors(&task.cache)) {
        store_head<WIDEST_HEAD, 1>(task, index);
    } else if (task.cache.width <= WIDEST_HEAD / 2) {
        store_head<WIDEST_HEAD / 2, VECTOR_RUN>(task, index);
    } else {
        store_head<WIDEST_HEAD, VECTOR_RUN>(task, index);
    }
}
