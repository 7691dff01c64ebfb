// Chooses among the machine's cards.
#include "backend/cuda/cuda.h"
#include "backend/cuda/driver.h"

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

bool cuda_find_card(int index, Card *card, Error *error) {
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
    bool found = false;
    for (int i = 0; i < count; i++) {
        Card other;
        if (describe_usable(i, &other, error) && (!found || other.free_size > card->free_size)) {
            *card = other;
            found = true;
        }
    }
    return found;
}
