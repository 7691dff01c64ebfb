#include "models/gpu_offer.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/cuda.h"
#include "base/checked.h"

#define LAST_CARD_INDEX 1023
// For the desktop's growth, and for the driver's own rounding.
#define RESERVE_SHARE 32
#define LARGEST_RESERVE (512 * MIB)

// Stands in for a card that is not there: one of the middle of the RTX 40 range.
static const Card TYPICAL_CARD = {
    .name = "a typical card",
    .capability = 89,
    .multiprocessors = 60,
    .resident_threads = (size_t)60 * 1536,
    .shared_size = 99 * KIB,
};

static bool parse_card(const char *device, int *index) {
    *index = CUDA_ANY_CARD;
    if (strncmp(device, "cuda:", strlen("cuda:")) != 0) {
        return strcmp(device, "auto") == 0 || strcmp(device, "cuda") == 0;
    }
    const char *digits = device + strlen("cuda:");
    char *end;
    unsigned long number = strtoul(digits, &end, 10);
    *index = (int)size_min(number, LAST_CARD_INDEX);
    return isdigit((unsigned char)*digits) && !*end && number <= LAST_CARD_INDEX;
}

// A plan may ask for more than is free, and a model that loads may not.
static size_t limit_on(const Card *card, const ModelOptions *options) {
    if (!options->gpu_memory_limit) {
        return card->free_size - size_min(card->free_size / RESERVE_SHARE, LARGEST_RESERVE);
    }
    return size_min(options->gpu_memory_limit, options->only_plans ? SIZE_MAX : card->free_size);
}

bool gpu_offer_find(const ModelOptions *options, GpuOffer *offer, Error *error) {
    const char *device = options->device ? options->device : "auto";
    *offer = (GpuOffer){.is_auto = strcmp(device, "auto") == 0};
    if (strcmp(device, "cpu") == 0) {
        return true;
    }
    int index;
    if (!parse_card(device, &index)) {
        return error_set(error, ERROR_INVALID,
                         "the device must be auto, cpu, cuda or cuda:N, not '%.100s'", device);
    }
    offer->has_card = cuda_find_card(index, &offer->card, &offer->absence);
    offer->idle_driver_size = cuda_search_size();
    if (!offer->has_card && options->only_plans && options->gpu_memory_limit) {
        offer->has_card = true;
        offer->is_imagined = true;
        offer->card = TYPICAL_CARD;
    }
    if (!offer->has_card) {
        return offer->is_auto ||
               error_set(error, ERROR_DEVICE, "cannot use %s: %s; %s", device,
                         offer->absence.message,
                         options->only_plans ? "--gpu-mem-limit plans for a card that is not there"
                                             : "--device cpu runs without a card");
    }
    offer->limit = limit_on(&offer->card, options) / MIB * MIB;
    offer->card.total_size = offer->limit; // Buffers that scale with the card follow the limit.
    return true;
}
