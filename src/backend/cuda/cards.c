// Chooses among the machine's cards.
#include <stdatomic.h>

#include "backend/cuda/cuda.h"
#include "backend/cuda/driver.h"
#include "base/checked.h"
#include "base/system.h"

// Any later one must be asked for by its number.
#define MOST_CARDS 64
// A search that leaves less has loaded no driver.
#define LEAST_DRIVER_SIZE (4 * MIB)

static bool describe_usable(int index, Card *card, Error *error) {
    if (!driver_describe(index, card, error)) {
        return false;
    }
    if (card->capability < CARD_OLDEST_CAPABILITY) {
        return error_set(
            error, ERROR_DEVICE,
            "the %s has compute capability %d.%d, and Apus needs 8.0 or later (RTX 30, "
            "A100 and newer)",
            card->name, card->capability / 10, card->capability % 10);
    }
    return true;
}

// Those with less memory free are never described, and so keep all of it.
static bool find_roomiest(int count, Card *card, Error *error) {
    size_t merits[MOST_CARDS]; // 0 once a card has been tried.
    for (int i = 0; i < count; i++) {
        merits[i] = count > 1 ? driver_peek_free(i) + 1 : 1;
    }
    for (int tried = 0; tried < count; tried++) {
        int best = 0;
        for (int i = 1; i < count; i++) {
            best = merits[i] > merits[best] ? i : best;
        }
        if (describe_usable(best, card, error)) {
            return true;
        }
        merits[best] = 0;
    }
    return false;
}

static bool find(int index, Card *card, Error *error) {
    int count;
    if (!driver_count_cards(&count, error)) {
        return false;
    }
    if (index >= count) {
        return error_set(error, ERROR_DEVICE, "there is no cuda:%d; the last card is cuda:%d",
                         index, count - 1);
    }
    if (index != CUDA_ANY_CARD) {
        return describe_usable(index, card, error);
    }
    return find_roomiest(count < MOST_CARDS ? count : MOST_CARDS, card, error);
}

// Only the first search is measured. It loads the driver, and later ones may run beside other work.
bool cuda_find_card(int index, Card *card, Error *error) {
    static atomic_flag has_searched = ATOMIC_FLAG_INIT;
    size_t before = system_resident_memory();
    bool found = find(index, card, error);
    size_t growth = size_max(system_resident_memory(), before) - before;
    if (!atomic_flag_test_and_set(&has_searched) && growth >= LEAST_DRIVER_SIZE) {
        system_note_driver(growth);
    }
    return found;
}

size_t cuda_search_size(void) {
    return size_round_up(system_driver_size(), LEAST_DRIVER_SIZE);
}
