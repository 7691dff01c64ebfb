#include "server/metrics.h"

#include "base/system.h"
#include "server/timings.h"

#define READ_WINDOW_SECONDS 10.0

static const double SECONDS[HISTOGRAM_BOUNDS] = {0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1,
                                                 2.5,   5,    10,    30,   60,  120,  300};
static const double RATES[HISTOGRAM_BOUNDS] = {1,  2,   5,   10,  15,  20,  30,  50,
                                               75, 100, 150, 200, 300, 500, 1000};

void metrics_init(Metrics *metrics) {
    double now = system_seconds();
    *metrics = (Metrics){.started = now,
                         .counts = {.queue_seconds.bounds = SECONDS,
                                    .first_token_seconds.bounds = SECONDS,
                                    .decode_rate.bounds = RATES},
                         .reads = {{.time = now}, {.time = now}}};
    pthread_mutex_init(&metrics->lock, NULL);
}

void metrics_free(Metrics *metrics) {
    pthread_mutex_destroy(&metrics->lock);
}

static void observe(Histogram *histogram, double value) {
    size_t bucket = 0;
    while (bucket < HISTOGRAM_BOUNDS && value > histogram->bounds[bucket]) {
        bucket++;
    }
    histogram->counts[bucket]++;
    histogram->count++;
    histogram->sum += value;
}

void metrics_begin_reply(Metrics *metrics) {
    pthread_mutex_lock(&metrics->lock);
    metrics->counts.replies++;
    pthread_mutex_unlock(&metrics->lock);
}

void metrics_end_reply(Metrics *metrics, const ReplyUsage *usage, size_t choices) {
    double decoded = (double)usage->completion_tokens / (double)choices - 1;
    Counts *counts = &metrics->counts;
    pthread_mutex_lock(&metrics->lock);
    counts->replies--;
    counts->tokens += usage->completion_tokens;
    counts->working_seconds += usage->prefill_seconds + usage->completion_seconds;
    observe(&counts->queue_seconds, usage->queue_seconds);
    if (usage->prompt_seconds > 0) {
        observe(&counts->first_token_seconds, usage->prompt_seconds);
    }
    if (decoded > 0 && usage->completion_seconds > 0) {
        observe(&counts->decode_rate, decoded / usage->completion_seconds);
    }
    pthread_mutex_unlock(&metrics->lock);
}

void metrics_count_refusal(Metrics *metrics) {
    pthread_mutex_lock(&metrics->lock);
    metrics->counts.refusals++;
    pthread_mutex_unlock(&metrics->lock);
}

Counts metrics_counts(Metrics *metrics) {
    pthread_mutex_lock(&metrics->lock);
    Counts counts = metrics->counts;
    pthread_mutex_unlock(&metrics->lock);
    counts.uptime_seconds = system_seconds() - metrics->started;
    return counts;
}

double metrics_read_rate(Metrics *metrics, uint64_t bytes_read) {
    pthread_mutex_lock(&metrics->lock);
    ReadSample now = {system_seconds(), bytes_read};
    if (now.time - metrics->reads[1].time >= READ_WINDOW_SECONDS) {
        metrics->reads[0] = metrics->reads[1];
        metrics->reads[1] = now;
    }
    ReadSample then = metrics->reads[0];
    pthread_mutex_unlock(&metrics->lock);
    return timings_rate((double)(now.bytes - then.bytes), now.time - then.time);
}
