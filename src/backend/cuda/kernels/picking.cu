// One block of threads does for a surveyed row what engine/sampler.c does, and all of them follow
// the same path. Ranks are exact. Noise and weights are float32, which small cards need, so a
// comparison that rounding could turn is left to the host.
#include "backend/cuda/kernels/logit_runs.cuh"

// Noisy scores that can win are below 45 and so within 2e-5 of the host's. A weight is a sum at
// most 1,040 deep and so within 8e-5 of the host's, relatively.
#define DOUBT 0x1p-13F
// Sums of larger logits may overflow on the host.
#define LARGEST_LOGIT 1e30F

#define QUADS_A_RUN (GUMBEL_BLOCK / 4)
#define RUNS_AT_ONCE (PICK_THREADS / QUADS_A_RUN)

static_assert(PICK_THREADS == WARP_LANES * WARP_LANES, "a lane takes each warp's result");
static_assert(PICK_MOST_TOP_K <= PICK_THREADS / 2, "a full list of candidates must shrink");

struct Lists {
    uint16_t runs[PICK_MOST_VOCABULARY / GUMBEL_BLOCK];
    Rank candidates[PICK_THREADS];
    uint32_t run_count;
    uint32_t candidate_count;
};

DEVICE Lists &shared_lists() {
    __shared__ Lists lists;
    return lists;
}

DEVICE Rank warp_best(Rank rank) {
    uint32_t high = __reduce_max_sync(ALL_LANES, (uint32_t)(rank >> 32));
    uint32_t low = __reduce_max_sync(ALL_LANES, rank >> 32 == high ? (uint32_t)rank : 0U);
    return (Rank)high << 32 | low;
}

DEVICE Rank block_best(Rank rank) {
    __shared__ Rank bests[WARP_LANES];
    rank = warp_best(rank);
    __syncthreads();
    if (lane_index() == 0) {
        bests[warp_index()] = rank;
    }
    __syncthreads();
    return warp_best(bests[lane_index()]);
}

// A cutoff that the ranks of `least` threads reach, or of a few more. The lowest if too few have
// one.
DEVICE Rank block_cutoff(Rank rank, uint32_t least) {
    Rank cutoff = RANK_LOWEST;
    uint32_t kept = PICK_THREADS;
    for (Rank bit = (Rank)1 << 63; bit > 0 && kept > least + WARP_LANES; bit /= 2) {
        uint32_t reached = (uint32_t)__syncthreads_count(rank >= cutoff + bit);
        if (reached >= least) {
            cutoff += bit;
            kept = reached;
        }
    }
    return cutoff;
}

// As gumbel_wait. The smaller of u and 1 - u is the one that is rounded.
DEVICE float rounded_wait(uint64_t bits) {
    uint64_t fraction = gumbel_fraction(bits);
    return fraction >> 63 ? -logf((float)(0 - fraction) * 0x1p-64F)
                          : -log1pf((float)fraction * -0x1p-64F);
}

DEVICE float rounded_noise(uint64_t key, uint32_t token) {
    uint64_t run_bits = gumbel_block_bits(key, token);
    float wait = rounded_wait(run_bits) / GUMBEL_BLOCK;
    if (!gumbel_is_first(run_bits, token)) {
        wait += rounded_wait(random_at(run_bits, token));
    }
    return -logf(wait);
}

struct SurveyedRow {
    const float *logits;
    const Rank *ranks;
    const float *weights;
    uint32_t vocabulary;
    uint32_t runs;
    float scale;
    Rank mine; // The best of this thread's runs.
    Rank best;
    float max;

    MEMBER SurveyedRow(const PickTask &task, const Survey &survey, float inverse_temperature)
        : logits(task.logits + (size_t)blockIdx.x * task.vocabulary),
          ranks(survey.ranks + blockIdx.x * task.runs),
          weights(survey.weights + blockIdx.x * task.runs), vocabulary(task.vocabulary),
          runs(task.runs), scale(inverse_temperature), mine(RANK_LOWEST) {
#pragma unroll 4
        for (uint32_t run = threadIdx.x; run < runs; run += PICK_THREADS) {
            mine = better_rank(mine, ranks[run]);
        }
        best = block_best(mine);
        max = rank_logit(best);
    }

    MEMBER bool is_sound() const {
        return fabsf(max) < LARGEST_LOGIT;
    }

    MEMBER float tempered(float logit) const {
        return (logit - max) * scale;
    }

    // Its order depends on the vocabulary alone.
    MEMBER float whole_weight() const {
        float weight = 0;
#pragma unroll 4
        for (uint32_t run = threadIdx.x; run < runs; run += PICK_THREADS) {
            weight += weights[run] * weight_of(rank_logit(ranks[run]), max, scale);
        }
        return block_sum(weight);
    }

    template <typename Wanted> MEMBER uint32_t list_runs(Rank cutoff, Wanted is_wanted) const {
        Lists &lists = shared_lists();
        if (threadIdx.x == 0) {
            lists.run_count = 0;
        }
        __syncthreads();
        for (uint32_t run = threadIdx.x; mine >= cutoff && run < runs; run += PICK_THREADS) {
            if (ranks[run] >= cutoff && is_wanted(ranks[run])) {
                lists.runs[atomicAdd(&lists.run_count, 1U)] = (uint16_t)run;
            }
        }
        __syncthreads();
        return lists.run_count;
    }

    // Shares out the tokens at or above the cutoff, in the runs whose best rank is wanted.
    template <typename Wanted, typename Visit>
    MEMBER void visit_tokens(Rank cutoff, Wanted is_wanted, Visit visit) const {
        uint32_t count = list_runs(cutoff, is_wanted);
        for (uint32_t at = threadIdx.x / QUADS_A_RUN; at < count; at += RUNS_AT_ONCE) {
            uint32_t first = shared_lists().runs[at] * GUMBEL_BLOCK + threadIdx.x % QUADS_A_RUN * 4;
            Quad quad = load_quad(logits, vocabulary, first);
#pragma unroll
            for (uint32_t i = 0; i < 4; i++) {
                if (rank_of(quad.logits[i], first + i) >= cutoff) {
                    visit(quad.logits[i], first + i);
                }
            }
        }
        __syncthreads();
    }

    template <typename Visit> MEMBER void visit_tokens(Rank cutoff, Visit visit) const {
        visit_tokens(
            cutoff, [](Rank) { return true; }, visit);
    }
};

// Lists as many of the tokens at or above the cutoff as there are threads, and counts them all.
DEVICE uint32_t list_candidates(const SurveyedRow &row, Rank cutoff) {
    Lists &lists = shared_lists();
    if (threadIdx.x == 0) {
        lists.candidate_count = 0;
    }
    row.visit_tokens(cutoff, [&](float logit, uint32_t token) {
        uint32_t place = atomicAdd(&lists.candidate_count, 1U);
        if (place < PICK_THREADS) {
            lists.candidates[place] = rank_of(logit, token);
        }
    });
    return lists.candidate_count;
}

struct Candidate {
    Rank rank;
    uint32_t place; // How many are better.
};

DEVICE Candidate place_candidate(uint32_t count) {
    if (threadIdx.x >= count) {
        return {RANK_LOWEST, UINT32_MAX};
    }
    const Rank *candidates = shared_lists().candidates;
    Candidate mine = {candidates[threadIdx.x], 0};
#pragma unroll 8
    for (uint32_t i = 0; i < count; i++) {
        mine.place += candidates[i] > mine.rank;
    }
    return mine;
}

DEVICE Rank rank_in_place(Candidate candidate, uint32_t place) {
    return block_best(candidate.place == place ? candidate.rank : RANK_LOWEST);
}

// Gives k threads one each of the k best tokens. The k-th best of any tokens is a cutoff that keeps
// those, so a list that overflows still shortens the next. A short row's padding fills any gap.
DEVICE Candidate find_top_k(const SurveyedRow &row, uint32_t k) {
    Rank cutoff = block_cutoff(row.mine, k);
    for (;;) {
        uint32_t count = list_candidates(row, cutoff);
        Candidate mine = place_candidate(min(count, (uint32_t)PICK_THREADS));
        if (count <= PICK_THREADS) {
            return mine;
        }
        cutoff = rank_in_place(mine, k - 1);
    }
}

DEVICE float weight_down_to(const SurveyedRow &row, Rank cutoff) {
    float weight = 0;
    row.visit_tokens(
        cutoff, [&](float logit, uint32_t) { weight += weight_of(logit, row.max, row.scale); });
    return block_sum(weight);
}

// A score that the winner and any close rival exceed.
DEVICE float score_to_beat(const SurveyedRow &row, uint64_t key, Rank cutoff) {
    float score = -INFINITY;
    if (row.mine >= cutoff && row.mine != RANK_LOWEST) {
        score = row.tempered(rank_logit(row.mine)) + rounded_noise(key, rank_token(row.mine));
    }
    return rank_logit(block_best(rank_of(score, 0))) - 2 * DOUBT;
}

// The token at or above the cutoff with the largest logit plus noise.
DEVICE int32_t draw(const SurveyedRow &row, uint64_t key, Rank cutoff) {
    float to_beat = score_to_beat(row, key, cutoff);
    Rank first = rank_of(-INFINITY, 0); // This thread's two best, ranked by score.
    Rank second = first;
    auto may_hold_winner = [&](Rank best) {
        float bound = gumbel_block_bound(gumbel_block_bits(key, rank_token(best)));
        return row.tempered(rank_logit(best)) + bound > to_beat;
    };
    row.visit_tokens(cutoff, may_hold_winner, [&](float logit, uint32_t token) {
        float score = row.tempered(logit);
        if (score + gumbel_token_bound(gumbel_block_bits(key, token), token) > to_beat) {
            Rank rank = rank_of(score + rounded_noise(key, token), token);
            second = better_rank(second, rank > first ? first : rank);
            first = better_rank(first, rank);
        }
    });
    Rank winner = block_best(first);
    float rival = rank_logit(first == winner ? second : first);
    bool is_close = __syncthreads_count(rival > rank_logit(winner) - DOUBT) > 0;
    return is_close ? PICK_UNDECIDED : (int32_t)rank_token(winner);
}

// While the tokens above the winner already fill top-p, draws again among them.
DEVICE int32_t draw_filtered(const SurveyedRow &row, const PickRule &rule, uint64_t key,
                             Rank top_k) {
    Rank cutoff = better_rank(top_k, rank_at_least(row.max + rule.min_p_gap));
    float limit = -1;
    for (;;) {
        int32_t winner = draw(row, key, cutoff);
        if (rule.top_p >= 1 || winner == PICK_UNDECIDED ||
            winner == (int32_t)rank_token(row.best)) {
            return winner;
        }
        if (limit < 0) {
            limit =
                rule.top_p * (weighs_row(rule) ? row.whole_weight() : weight_down_to(row, top_k));
        }
        cutoff = rank_of(row.logits[winner], winner) + 1;
        float above = weight_down_to(row, cutoff);
        if (above < limit * (1 + DOUBT)) {
            return above < limit * (1 - DOUBT) ? winner : PICK_UNDECIDED;
        }
    }
}

// Thread i gets the token of choice i.
DEVICE int32_t draw_choices(const PickTask &task, const PickRequest &request) {
    const PickRule &rule = request.rule;
    SurveyedRow row(task, task.adjusted, rule.scale);
    if (!row.is_sound()) {
        return PICK_UNDECIDED;
    }
    if (rule.scale == 0) {
        return (int32_t)rank_token(row.best);
    }
    if (rule.top_k > PICK_MOST_TOP_K) {
        return PICK_UNDECIDED;
    }
    Rank top_k =
        rule.top_k > 0 ? rank_in_place(find_top_k(row, rule.top_k), rule.top_k - 1) : RANK_LOWEST;
    int32_t mine = PICK_UNDECIDED;
    for (uint32_t choice = 0; choice < request.choices; choice++) {
        uint64_t key = gumbel_key(request.seed, request.first_choice + choice, request.position);
        int32_t token = draw_filtered(row, rule, key, top_k);
        mine = threadIdx.x == choice ? token : mine;
    }
    return mine;
}

DEVICE void score_row(const PickTask &task, const PickRequest &request) {
    SurveyedRow row(task, task.own, 1);
    RowScore &score = task.scores[blockIdx.x];
    float weight = row.is_sound() ? row.whole_weight() : 0.0F;
    if (threadIdx.x == 0) {
        score.max = row.max;
        score.weight = weight;
    }
    if (row.is_sound() && request.likely_count > 0) {
        Candidate mine = find_top_k(row, request.likely_count);
        if (mine.place < request.likely_count) {
            score.likely[mine.place] = {(int32_t)rank_token(mine.rank), rank_logit(mine.rank)};
        }
    }
}

KERNEL(pick_tokens, PickTask, PICK_THREADS, 1) {
    __shared__ PickRequest request;
    if (threadIdx.x == 0) {
        request = task.requests[blockIdx.x];
    }
    float *logits = task.logits + (size_t)blockIdx.x * task.vocabulary;
    await_inputs();
    __syncthreads();
    int32_t token = request.choices > 0 ? draw_choices(task, request) : request.given;
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < request.adjustments.count; i += PICK_THREADS) {
        adjustment_undo(&request.adjustments.list[i], logits);
    }
    __syncthreads();
    if (threadIdx.x < request.choices || threadIdx.x == 0) {
        float logit = request.scored && token != PICK_UNDECIDED ? logits[token] : 0.0F;
        task.picks[threadIdx.x * gridDim.x + blockIdx.x] = {token, logit};
    }
    if (request.scored) {
        score_row(task, request);
    }
}
