// The model families. Each is one file under families/ and one row in families.c.
#pragma once

#include "models/network.h"

void gemma4_declare(Network *network);
void llama_declare(Network *network);
void qwen2_declare(Network *network);
void qwen3_declare(Network *network);
void qwen3_moe_declare(Network *network);
void qwen3_5_declare(Network *network);
void qwen3_5_moe_declare(Network *network);
