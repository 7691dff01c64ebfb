#include "models/towers/clamped_linear.h"

#include "models/towers/tensors.h"

void clamped_linear_declare(Network *network, ClampedLinear *linear, const char *module,
                            size_t rows, size_t columns, bool clamps) {
    network_add_linear(network, &linear->matrix, network_name(network, module, "linear"), rows,
                       columns, false);
    if (clamps) {
        tower_add_scalar(network, &linear->input.low, network_name(network, module, "input_min"));
        tower_add_scalar(network, &linear->input.high, network_name(network, module, "input_max"));
        tower_add_scalar(network, &linear->output.low, network_name(network, module, "output_min"));
        tower_add_scalar(network, &linear->output.high,
                         network_name(network, module, "output_max"));
    }
    linear->clamps = clamps;
}

void clamped_linear_run(const TowerPass *pass, const ClampedLinear *linear, Input input,
                        float *scratch, float *out) {
    const Matrix *matrix = &linear->matrix;
    if (!linear->clamps) {
        pass_project(pass, matrix, input, (Destination){out, false});
        return;
    }
    RowMap before = {input.values, input.rows,         matrix->columns,
                     scratch,      .norm = input.norm, .bounds = linear->input};
    PASS_RUN(pass, map_rows, &before);
    pass_project(pass, matrix, (Input){scratch, .rows = input.rows}, (Destination){out, false});
    RowMap after = {out, input.rows, matrix->rows, out, .bounds = linear->output};
    PASS_RUN(pass, map_rows, &after);
}
