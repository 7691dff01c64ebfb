// Lets one thread sleep until another has news for it. A ring is remembered until a wait ends.
#pragma once

#include <pthread.h>
#include <stdbool.h>

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool has_rung;
} Doorbell;

void doorbell_init(Doorbell *bell);
void doorbell_free(Doorbell *bell);
void doorbell_ring(Doorbell *bell);
// False once system_seconds has passed `deadline`, which may be INFINITY, with no ring.
bool doorbell_wait(Doorbell *bell, double deadline);
