// The emulated machine's cards, as the environment describes them. See settings.h.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "backend/cuda/driver.h"
#include "base/checked.h"
#include "gpu/emulator/memory.h"
#include "gpu/emulator/settings.h"

// Few, so that small cases fill a card.
#define MULTIPROCESSORS ((size_t)4)

static const struct {
    const char *key;
    const char *name;
    int capability;
    bool has_warpgroups;
    size_t threads;
    size_t shared_kib;
    size_t total_mib;
} MODELS[] = {
    {"ampere", "Emulated RTX 3090", 86, false, 1536, 99, 24576},
    {"hopper", "Emulated H100", 90, true, 2048, 227, 81559},
    {"plain-hopper", "Emulated H100 with code for 8.0", 90, false, 2048, 227, 81559},
    {"turing", "Emulated RTX 2080", 75, false, 1024, 64, 8192},
};

// The text from that card's key on, or NULL if there are fewer cards.
static const char *key_of(int index) {
    const char *keys = getenv(EMULATED_CARDS);
    keys = keys ? keys : "ampere";
    for (int i = 0; keys && i < index; i++) {
        keys = strchr(keys, ',');
        keys = keys ? keys + 1 : NULL;
    }
    return keys && strcmp(keys, "none") != 0 ? keys : NULL;
}

static void load_driver(void) {
    static void *memory;
    size_t size = emulated_number(EMULATED_DRIVER_MIB, 0) * MIB;
    if (!memory && size > 0) {
        memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    }
}

bool driver_count_cards(int *count, Error *error) {
    load_driver();
    *count = 0;
    while (key_of(*count)) {
        ++*count;
    }
    return *count > 0 || error_set(error, ERROR_DEVICE, "there is no NVIDIA card or driver");
}

bool driver_describe(int index, Card *card, Error *error) {
    const char *key = key_of(index);
    for (size_t i = 0; key && i < sizeof MODELS / sizeof *MODELS; i++) {
        if (strncmp(key, MODELS[i].key, strlen(MODELS[i].key)) != 0) {
            continue;
        }
        size_t free_size = emulated_number(EMULATED_FREE_MIB, MODELS[i].total_mib) * MIB;
        *card = (Card){.index = index,
                       .capability = MODELS[i].capability,
                       .has_warpgroups = MODELS[i].has_warpgroups,
                       .multiprocessors = MULTIPROCESSORS,
                       .resident_threads = MULTIPROCESSORS * MODELS[i].threads,
                       .shared_size = MODELS[i].shared_kib * KIB,
                       .total_size = MODELS[i].total_mib * MIB,
                       .free_size = free_size - size_min(memory_allocated(), free_size)};
        snprintf(card->name, sizeof card->name, "%s", MODELS[i].name);
        return true;
    }
    return error_set(error, ERROR_DEVICE, "%s names no known card for cuda:%d", EMULATED_CARDS,
                     index);
}

size_t driver_peek_free(int index) {
    Card card;
    Error error;
    return driver_describe(index, &card, &error) ? card.free_size : 0;
}
