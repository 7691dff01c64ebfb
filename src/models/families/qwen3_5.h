// What Qwen3.5 lends to its drafting head, which is one more of its attention layers.
#pragma once

#include "models/blocks/decoder.h"

DecoderTraits qwen3_5_traits(Config config, bool has_experts);
