"""Remakes tests/python/expected/formats.json: digests of what mx.dequantize and mx.quantize give
for the samples in tests/python/mlx_formats.py."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "python"))

import mlx_formats
from mlx_formats import FLOAT_TYPES, FORMATS, RECORDS, Format
from tensor_files import Tensor, digest

MLX_TYPES = {"F32": mx.float32, "F16": mx.float16, "BF16": mx.bfloat16}


def dequantized(format: Format, dtype: str) -> str:
    """In float32, to which scales and biases widen exactly."""
    parts = mlx_formats.stored_sample(format, dtype).values()
    arrays = [mx.array(part.floats() if part.dtype == dtype else part.stored) for part in parts]
    values = mx.dequantize(*arrays, **asdict(format), dtype=mx.float32)
    return mlx_formats.floats_digest(np.array(values))


def as_tensor(array: Any, dtype: str) -> Tensor:
    if array.dtype == MLX_TYPES[dtype]:
        return Tensor.of(np.array(array.astype(mx.float32)), dtype)
    return Tensor("U8" if array.dtype == mx.uint8 else "U32", np.array(array))


def quantized(format: Format, dtype: str) -> str:
    values = mx.array(mlx_formats.float_sample(dtype).floats()).astype(MLX_TYPES[dtype])
    tensors = [as_tensor(array, dtype) for array in mx.quantize(values, **asdict(format))]
    return digest(dict(zip(["weight", "scales", "biases"], tensors, strict=False)))[:16]


def main() -> None:
    records = {
        function.__name__: {
            f"{format} {dtype}": function(format, dtype)
            for format in FORMATS
            for dtype in FLOAT_TYPES
        }
        for function in (dequantized, quantized)
    }
    RECORDS.write_text(json.dumps(records, indent=1) + "\n")


if __name__ == "__main__":
    main()
