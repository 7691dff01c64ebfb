// The model families. Each is one file under families/ and one row in families.c.
#pragma once

#include "models/network.h"

void llama_declare(Network *network);
void qwen2_declare(Network *network);
void qwen3_declare(Network *network);
