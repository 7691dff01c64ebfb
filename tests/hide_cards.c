// Linked into a test, this makes `auto` choose the CPU.
#include <stdlib.h>

__attribute__((constructor)) static void hide_cards(void) {
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
}
