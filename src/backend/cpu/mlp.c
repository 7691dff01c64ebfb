#include "backend/cpu/mlp.h"

void mlp_write_hidden(const Cpu *cpu, size_t worker, const GatedMlp *mlp, size_t strip,
                      const Activations inputs[ACTIVATION_KINDS], Band band,
                      const Activations *hidden) {
    float *gate = cpu_scratch(cpu, worker);
    float *up = gate + band.rows * STRIP;
    multiply_strip(cpu, worker, &mlp->gate, strip, inputs, band, gate);
    multiply_strip(cpu, worker, &mlp->up, strip, inputs, band, up);
    cpu->kernels->activate(gate, gate, up, band.rows * STRIP, mlp->nonlinearity);
    for (size_t row = 0; row < band.rows; row++) {
        activations_write(cpu->kernels, hidden, band.first + row, strip * STRIP, gate + row * STRIP,
                          strip_outputs(&mlp->gate, strip));
    }
}

void mlp_rehearse(Cpu *cpu, const GatedMlp *mlp, const Input *input, size_t hidden_rows) {
    activations_rehearse(cpu, input, &mlp->gate);
    activations_rehearse(cpu, input, &mlp->up);
    size_t row_size = activations_row_size(activation_kind(&mlp->down), mlp->down.columns);
    cpu_need_area(cpu, AREA_HIDDEN, hidden_rows * row_size);
    cpu_need_scratch(cpu, 2 * size_min(input->rows, MAX_BAND_ROWS) * STRIP);
}
