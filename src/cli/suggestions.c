#include "cli/suggestions.h"

#include "base/checked.h"

const Suggestion suggestions[] = {
    {"mlx-community/Qwen3.6-35B-A3B-4bit", "Code and agents; fast for its size", 20480, 3584},
    {"mlx-community/gemma-4-26b-a4b-it-4bit", "General use; fast for its size", 15872, 5120},
    {"mlx-community/Qwen3.6-27B-4bit", "Dense, so slow without a GPU", 16896, 0},
    {"mlx-community/gemma-4-e4b-it-4bit", "For a laptop", 5632, 0},
    {"mlx-community/gemma-4-e2b-it-4bit", "For a small machine", 4096, 0},
    {"HuggingFaceTB/SmolLM2-135M-Instruct", "Tiny, to try things out", 512, 0},
};

const size_t suggestion_count = COUNT_OF(suggestions);
