// The card that a model may use, and how much of it.
#pragma once

#include "backend/cuda/card.h"
#include "models/model.h"

typedef struct {
    bool is_auto; // The CPU may take the card's place.
    bool has_card;
    bool is_imagined; // The card is not in the machine.
    Card card;
    size_t limit;
    size_t
        idle_driver_size; // What the driver holds of the host's memory if the CPU runs the model.
    Error absence;        // Why a choice that was left open found no card.
} GpuOffer;

// Fails if the options misspell a device, or insist on one that cannot be used.
bool gpu_offer_find(const ModelOptions *options, GpuOffer *offer, Error *error);
