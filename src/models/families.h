// The model families. Each is one file under families/ and one row here.
#pragma once

#include "models/network.h"

// A config's model_type, the function that declares such a model, and whether its text model is
// described in "text_config".
#define EACH_FAMILY(ROW)                          \
    ROW("gemma4", gemma4_declare, true)           \
    ROW("gemma4_text", gemma4_declare, false)     \
    ROW("llama", llama_declare, false)            \
    ROW("qwen2", qwen2_declare, false)            \
    ROW("qwen3", qwen3_declare, false)            \
    ROW("qwen3_moe", qwen3_moe_declare, false)    \
    ROW("qwen3_5", qwen3_5_declare, true)         \
    ROW("qwen3_5_text", qwen3_5_declare, false)   \
    ROW("qwen3_5_moe", qwen3_5_moe_declare, true) \
    ROW("qwen3_5_moe_text", qwen3_5_moe_declare, false)

#define FAMILY_PROTOTYPE(model_type, declare, multimodal) void declare(Network *network);
EACH_FAMILY(FAMILY_PROTOTYPE)
