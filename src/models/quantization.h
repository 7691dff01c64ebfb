// What config.json says about quantized weights.
#pragma once

#include "backend/formats.h"
#include "models/config.h"

// Refuses every method, mode and width that Apus does not read, so that it is known before any
// weights are fetched.
void quantization_check_config(Config config);

// Whether a checked config allows a module's format, which comes from its tensors' shapes.
bool quantization_allows(const Json *config, const char *module, WeightFormat format);

// The format that a checked config implies for a module, without seeing its tensors. `scalar` is
// the model's float type.
WeightFormat quantization_expected(const Json *config, const char *module, size_t columns,
                                   ScalarType scalar);
