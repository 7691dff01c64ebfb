#include "backend/cuda/device.h"
#pragma GCC diagnostic ignored "-Wunused-parameter"
size_t cuda_matrix_size(const Matrix *m) {
    return m->rows * (stored_weight_bytes(m) + stored_scale_bytes(m) + stored_bias_bytes(m));
}
void cuda_load_rows(Backend *backend, const Matrix *matrix, const StoredRows *rows) {
}
void cuda_project(Backend *backend, const Projection *projection) {
}
void cuda_run_mlp(Backend *backend, const GatedMlp *mlp, const Input *input, Destination out) {
}
void cuda_embed(Backend *backend, const Matrix *table, const Row *rows, size_t count, float factor,
                float *out) {
}
void cuda_route(Backend *backend, const Experts *experts, ExpertSource *source, const float *scores,
                size_t rows) {
}
void cuda_run_experts(Backend *backend, const Experts *experts, ExpertSource *source,
                      const Input *input, Destination out) {
}
bool cuda_measure(Backend *backend, Roofline *roofline, Error *error) {
    return true;
}
