#include "backend/cuda/device.h"

static size_t part_offset(const Exchange *exchange, ExchangePart part) {
    size_t offset = 0;
    for (ExchangePart before = 0; before < part; before++) {
        offset = size_add(offset, exchange->sizes[before]);
    }
    return offset;
}

Mapped exchange_part(Cuda *cuda, ExchangePart part, size_t words) {
    Exchange *exchange = &cuda->host_weights.exchange;
    size_t size = size_round_up(size_mul(words, sizeof(uint32_t)), DEVICE_ALIGNMENT);
    if (cuda->rehearses) {
        exchange->sizes[part] = size_max(exchange->sizes[part], size);
        return (Mapped){0};
    }
    size_t offset = part_offset(exchange, part);
    return (Mapped){(uint8_t *)exchange->memory.host + offset,
                    (uint8_t *)exchange->memory.device + offset};
}

bool exchange_reserve(Cuda *cuda, Error *error) {
    Exchange *exchange = &cuda->host_weights.exchange;
    size_t size = part_offset(exchange, EXCHANGE_PARTS);
    if (size == 0) {
        return true;
    }
    exchange->memory.host = budget_alloc(cuda->options.host_budget, size, error);
    if (!exchange->memory.host || !cuda->driver) {
        return exchange->memory.host != NULL;
    }
    exchange->memory.device = driver_pin(cuda->driver, exchange->memory.host, size);
    return exchange->memory.device ||
           error_set(error, ERROR_MEMORY,
                     "the system refused to lock %zu MiB of host memory for the GPU, which a model "
                     "that is split between them needs",
                     size_div_up(size, MIB));
}

void exchange_free(Cuda *cuda) {
    Mapped memory = cuda->host_weights.exchange.memory;
    if (memory.device) {
        driver_unpin(cuda->driver, memory.host);
    }
    budget_free(memory.host);
}

void exchange_signal(Cuda *cuda) {
    driver_set_mark(cuda->driver, STREAM_COMPUTE, MARK_EXCHANGE);
}

void exchange_wait(Cuda *cuda) {
    driver_await_mark(cuda->driver, MARK_EXCHANGE);
}

void exchange_await_all(Cuda *cuda) {
    launches_run(cuda);
    exchange_signal(cuda);
    exchange_wait(cuda);
}

void exchange_move(Cuda *cuda, void *to, const void *from, size_t words, bool accumulate) {
    MoveTask task = {to, from, words, accumulate};
    launch_move_words(cuda, grid_of(size_div_up(words, HOST_THREADS), 1, HOST_THREADS), &task);
}
