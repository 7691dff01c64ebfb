// The driver of a build without CUDA. It finds no card, so nothing else here is ever reached.
#include "backend/cuda/driver.h"
#include "base/system.h"

// NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter)
#pragma GCC diagnostic ignored "-Wunused-parameter"

static bool refuse(Error *error) {
    if (!system_has_nvidia_card()) {
        return error_set(error, ERROR_DEVICE,
                         "there is no NVIDIA card, and this build of Apus has no CUDA");
    }
    return error_set(
        error, ERROR_DEVICE,
        "there is an NVIDIA card, but this build of Apus has no CUDA: install the CUDA "
        "toolkit, 12.0 or later, put nvcc on PATH, and run 'make clean all'");
}

bool driver_count_cards(int *count, Error *error) {
    return refuse(error);
}

size_t driver_peek_free(int index) {
    return 0;
}

bool driver_describe(int index, Card *card, Error *error) {
    return refuse(error);
}

Driver *driver_open(Budget *budget, const Card *card, bool overlaps, Error *error) {
    refuse(error);
    return NULL;
}

void *driver_alloc(Driver *driver, size_t size, Error *error) {
    refuse(error);
    return NULL;
}

bool driver_finish(Driver *driver, Error *error) {
    return refuse(error);
}

void *driver_pin(Driver *driver, void *memory, size_t size) {
    return NULL;
}

Graph *driver_capture(Driver *driver, const Launch *first, size_t count) {
    return NULL;
}

// clang-format off
void driver_close(Driver *driver) {}
void driver_free(Driver *driver, void *memory) {}
void driver_unpin(Driver *driver, void *memory) {}
void driver_copy(Driver *driver, Stream stream, void *to, const void *from, size_t size) {}
void driver_zero(Driver *driver, void *memory, size_t size) {}
void driver_launch(Driver *driver, const Launch *first, size_t count) {}
void driver_replay(Driver *driver, Graph *graph) {}
void driver_free_graph(Driver *driver, Graph *graph) {}
void driver_set_mark(Driver *driver, Stream stream, size_t mark) {}
void driver_follow_mark(Driver *driver, Stream stream, size_t mark) {}
void driver_await_mark(Driver *driver, size_t mark) {}
void driver_fail(Driver *driver, const char *cause) {}
// clang-format on
// NOLINTEND(misc-unused-parameters,readability-non-const-parameter)
