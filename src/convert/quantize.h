// Turns a float checkpoint into an MLX one, with the tensors that mlx-lm's converter would write.
#pragma once

#include "convert/output.h"

bool quantize_checkpoint(const char *source_folder, const OutputOptions *options, Error *error);
