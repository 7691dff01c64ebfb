// Prints the name of the card that the tests would use, or fails and says why there is none.
#include <stdio.h>

#include "backend/cuda/cuda.h"

int main(void) {
    Card card;
    Error error;
    bool found = cuda_find_card(CUDA_ANY_CARD, &card, &error);
    puts(found ? card.name : error.message);
    return !found;
}
