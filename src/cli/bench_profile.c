#include "cli/bench_profile.h"

#include <stdio.h>

void bench_profile_write(JsonWriter *writer, const PhaseResult *phase) {
    json_begin_object(writer, "profile");
    json_write_double(writer, "seconds", phase->profile.seconds);
    for (OperationKind kind = 0; kind < OPERATION_KINDS; kind++) {
        const OperationProfile *operation = &phase->profile.operations[kind];
        if (operation->seconds > 0) {
            json_begin_object(writer, operation_kind_name(kind));
            json_write_double(writer, "seconds", operation->seconds);
            json_write_double(writer, "compute_seconds", operation->compute_seconds);
            json_write_double(writer, "read_seconds", operation->read_seconds);
            json_end_object(writer);
        }
    }
    json_end_object(writer);
}

static void print_row(const char *name, OperationProfile operation, const PhaseResult *phase) {
    double scale = 1e6 / (double)phase->tokens;
    printf("%-12s %10.1f %6.1f%%", name, operation.seconds * scale,
           100 * operation.seconds / phase->profile.seconds);
    bool computes = operation.compute_seconds > operation.read_seconds;
    double least = computes ? operation.compute_seconds : operation.read_seconds;
    if (least > 0) {
        printf(" %10.1f %7.0f%%  %s", least * scale, 100 * least / operation.seconds,
               computes ? "compute" : "bandwidth");
    }
    printf("\n");
}

void bench_profile_print(const char *phase_name, const PhaseResult *phase) {
    if (phase->tokens == 0) {
        return;
    }
    printf("\n%-12s %10s %7s %10s %8s  %s\n", phase_name, "us/token", "share", "roofline",
           "reached", "limit");
    OperationProfile rest = {.seconds = phase->profile.seconds};
    for (OperationKind kind = 0; kind < OPERATION_KINDS; kind++) {
        OperationProfile operation = phase->profile.operations[kind];
        rest.seconds -= operation.seconds;
        if (operation.seconds > 0) {
            print_row(operation_kind_name(kind), operation, phase);
        }
    }
    print_row("the rest", rest, phase);
}
