#include "engine/doorbell.h"

#include <math.h>
#include <time.h>

#include "base/system.h"

#define LONGEST_SLEEP 3600.0

void doorbell_init(Doorbell *bell) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&bell->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&bell->lock, NULL);
    bell->has_rung = false;
}

void doorbell_free(Doorbell *bell) {
    pthread_cond_destroy(&bell->changed);
    pthread_mutex_destroy(&bell->lock);
}

void doorbell_ring(Doorbell *bell) {
    pthread_mutex_lock(&bell->lock);
    bell->has_rung = true;
    pthread_mutex_unlock(&bell->lock);
    pthread_cond_signal(&bell->changed);
}

static void sleep_at_most(Doorbell *bell, double seconds) {
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    int64_t nanoseconds = until.tv_nsec + (int64_t)ceil(fmin(seconds, LONGEST_SLEEP) * 1e9);
    until.tv_sec += nanoseconds / 1000000000;
    until.tv_nsec = nanoseconds % 1000000000;
    pthread_cond_timedwait(&bell->changed, &bell->lock, &until);
}

bool doorbell_wait(Doorbell *bell, double deadline) {
    pthread_mutex_lock(&bell->lock);
    while (!bell->has_rung) {
        double left = deadline - system_seconds();
        if (!(left > 0)) {
            break;
        }
        sleep_at_most(bell, left);
    }
    bool has_rung = bell->has_rung;
    bell->has_rung = false;
    pthread_mutex_unlock(&bell->lock);
    return has_rung;
}
