// The routes that llama.cpp's server has for working with tokens and templates, in its shapes.
#pragma once

#include "server/call.h"

bool llama_server_tokenize(Call *call);
bool llama_server_detokenize(Call *call);
bool llama_server_apply_template(Call *call);
