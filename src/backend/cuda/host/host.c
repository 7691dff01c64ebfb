// Chooses between the CPU and an upload, and hands a few rows to the CPU.
#include "backend/cuda/host/uploaded_experts.h"
#include "backend/cuda/rows.h"
#include "base/system.h"

// The CPU multiplies about so many rows by a weight in the time that the weight takes to upload.
#define CPU_ROWS_AN_MLP 16
#define CPU_ROWS_AN_EXPERT 12
// A prompt's embeddings cross in parts, so that little memory is locked.
#define EMBEDDED_ROWS 1024

void host_embed(Backend *backend, const Matrix *table, const Row *rows, size_t count, float factor,
                float *out) {
    Cuda *cuda = cuda_of(backend);
    Backend *cpu = cuda->options.host;
    size_t width = table->columns;
    Mapped result = exchange_part(cuda, EXCHANGE_RESULT, size_min(count, EMBEDDED_ROWS) * width);
    for (size_t first = 0; !cuda->rehearses && first < count; first += EMBEDDED_ROWS) {
        size_t part = size_min(EMBEDDED_ROWS, count - first);
        exchange_await_all(cuda);
        cpu->operations->embed(cpu, table, rows + first, part, factor, result.host);
        exchange_move(cuda, out + first * width, result.device, part * width, false);
    }
}

// The card applies the norm whoever multiplies, since its sum has another order than the CPU's.
static Input send_input(Cuda *cuda, const Input *input, size_t width) {
    Mapped normed = exchange_part(cuda, EXCHANGE_INPUT, input->rows * width);
    cuda_encode_rows(cuda, input, width, normed.device, width, true);
    return (Input){.values = normed.host, .rows = input->rows};
}

static Input first_rows(const Input *input, size_t most) {
    return (Input){input->values, size_min(input->rows, most), input->norm};
}

static const Operations *cpu_operations(const Cuda *cuda) {
    return cuda->rehearses ? cuda->options.host->rehearsal : cuda->options.host->operations;
}

static void run_mlp_on_cpu(Cuda *cuda, const GatedMlp *mlp, Input input, Destination out) {
    size_t words = input.rows * mlp->down.rows;
    Mapped result = exchange_part(cuda, EXCHANGE_RESULT, words);
    Input sent = send_input(cuda, &input, mlp->gate.columns);
    if (!cuda->rehearses) {
        exchange_await_all(cuda);
    }
    double start = system_seconds();
    cpu_operations(cuda)->run_mlp(cuda->options.host, mlp, &sent,
                                  (Destination){result.host, false});
    cuda->host_weights.lookahead.cpu_seconds = system_seconds() - start;
    exchange_move(cuda, out.values, result.device, words, out.accumulate);
}

// A rehearsal of many rows prepares for a few as well.
static void rehearse_mlp(Cuda *cuda, const GatedMlp *mlp, const Input *input, Destination out) {
    if (input->rows > CPU_ROWS_AN_MLP || mlp_uploads_whole(cuda, mlp)) {
        run_uploaded_mlp(cuda, mlp, NULL, input, out);
    }
    run_mlp_on_cpu(cuda, mlp, first_rows(input, CPU_ROWS_AN_MLP), out);
}

void host_run_mlp(Backend *backend, const GatedMlp *mlp, const Input *input, Destination out) {
    Cuda *cuda = cuda_of(backend);
    if (cuda->rehearses) {
        rehearse_mlp(cuda, mlp, input, out);
        return;
    }
    size_t place = lookahead_meet(cuda, mlp);
    bool are_few = input->rows <= CPU_ROWS_AN_MLP;
    const WholeUpload *ready = are_few ? lookahead_take(cuda, place) : NULL;
    if (are_few && !ready) {
        run_mlp_on_cpu(cuda, mlp, *input, out);
    } else {
        run_uploaded_mlp(cuda, mlp, ready, input, out);
    }
}

// The CPU routes in either case: it must know which experts to read or to upload.
void host_route(Backend *backend, const Experts *experts, ExpertSource *source, const float *scores,
                size_t rows) {
    (void)source;
    Cuda *cuda = cuda_of(backend);
    size_t count = experts->bank.count;
    Mapped sent = exchange_part(cuda, EXCHANGE_SCORES, rows * count);
    Mapped scales = exchange_part(cuda, EXCHANGE_EXPERT_SCALES, count);
    ScoresTask task = {.scores = scores,
                       .sent_scores = sent.device,
                       .scales = experts->expert_scales,
                       .sent_scales = scales.device,
                       .score_count = (uint32_t)(rows * count),
                       .scale_count = experts->expert_scales ? (uint32_t)count : 0};
    Grid grid = grid_of(size_div_up(rows * count, HOST_THREADS), 1, HOST_THREADS);
    launch_send_scores(cuda, grid, &task);
    cuda->host_weights.routed = launches_point(cuda);
}

// The launches since `route`, up to `end`, are a shared MLP's. They run while the CPU works.
static void signal_before_shared(Cuda *cuda, LaunchPoint end) {
    if (!cuda->rehearses) {
        launches_run_except(cuda, cuda->host_weights.routed, end);
        exchange_signal(cuda);
        launches_run(cuda);
    }
}

static void route_on_cpu(Cuda *cuda, const Experts *experts, ExpertSource *source, size_t rows) {
    size_t count = experts->bank.count;
    Experts sent = *experts;
    if (experts->expert_scales) {
        sent.expert_scales = exchange_part(cuda, EXCHANGE_EXPERT_SCALES, count).host;
    }
    if (!cuda->rehearses) {
        exchange_wait(cuda);
    }
    const float *scores = exchange_part(cuda, EXCHANGE_SCORES, rows * count).host;
    cpu_operations(cuda)->route(cuda->options.host, &sent, source, scores, rows);
}

static void run_experts_on_cpu(Cuda *cuda, const Experts *experts, ExpertSource *source,
                               Input input, Destination out) {
    const Matrix *matrices = experts->bank.matrices;
    size_t words = input.rows * matrices[EXPERT_DOWN].rows;
    Mapped result = exchange_part(cuda, EXCHANGE_RESULT, words);
    LaunchPoint shared_end = launches_point(cuda);
    Input sent = send_input(cuda, &input, matrices[EXPERT_GATE].columns);
    signal_before_shared(cuda, shared_end);
    route_on_cpu(cuda, experts, source, input.rows);
    cpu_operations(cuda)->run_experts(cuda->options.host, experts, source, &sent,
                                      (Destination){result.host, false});
    exchange_move(cuda, out.values, result.device, words, out.accumulate);
}

static void run_experts_on_card(Cuda *cuda, const Experts *experts, ExpertSource *source,
                                const Input *input, Destination out) {
    signal_before_shared(cuda, launches_point(cuda));
    UploadedExperts uploaded = uploaded_experts_begin(cuda, experts, input);
    route_on_cpu(cuda, experts, source, input->rows);
    uploaded_experts_run(&uploaded, source, out);
}

void host_run_experts(Backend *backend, const Experts *experts, ExpertSource *source,
                      const Input *input, Destination out) {
    Cuda *cuda = cuda_of(backend);
    size_t cpu_rows = CPU_ROWS_AN_EXPERT * experts->bank.count / experts->chosen;
    bool uploads = input->rows > cpu_rows;
    if (uploads) {
        run_experts_on_card(cuda, experts, source, input, out);
    }
    if (!uploads || cuda->rehearses) {
        run_experts_on_cpu(cuda, experts, source, first_rows(input, cpu_rows), out);
    }
}
