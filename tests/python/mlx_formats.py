"""MLX's quantized formats in numpy. tools/format_oracle.py records MLX's own results beside it."""

import hashlib
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tensor_files import Tensor, Tensors

RECORDS = Path(__file__).parent / "expected" / "formats.json"
FLOAT_TYPES = ["F32", "F16", "BF16"]
Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Format:
    mode: str
    bits: int
    group_size: int

    def __str__(self) -> str:
        return f"{self.mode}-{self.bits}-{self.group_size}"


FLOAT_MODES = [Format("mxfp4", 4, 32), Format("nvfp4", 4, 16), Format("mxfp8", 8, 32)]
WIDTHS = [2, 3, 4, 5, 6, 8]
FORMATS = [Format("affine", bits, size) for bits in WIDTHS for size in (32, 64, 128)] + FLOAT_MODES


def small_floats(exponent_bits: int, mantissa_bits: int) -> Floats:
    """The value of every code."""
    exponent, mantissa = np.divmod(
        np.arange(2 ** (exponent_bits + mantissa_bits)), 2**mantissa_bits
    )
    power = 2.0 ** (np.maximum(exponent, 1) - (2 ** (exponent_bits - 1) - 1))
    magnitudes = ((exponent > 0) + mantissa / 2**mantissa_bits) * power
    return np.concatenate([magnitudes, -magnitudes]).astype(np.float32)


E2M1 = small_floats(2, 1)
E4M3 = small_floats(4, 3)
E4M3[[0x7F, 0xFF]] = np.nan
E8M0 = np.append(2.0 ** np.arange(-127, 128), np.nan).astype(np.float32)


def decode(parts: Tensors, format: Format) -> Floats:
    """`parts` holds a module's weight, scales and any biases."""
    words, scales = parts["weight"].stored, parts["scales"]
    codes = np.unpackbits(words.view(np.uint8), bitorder="little").reshape(-1, format.bits)
    codes = np.packbits(codes, -1, bitorder="little").reshape(*scales.stored.shape, -1)
    if format.mode == "affine":
        values = codes * scales.floats()[..., None] + parts["biases"].floats()[..., None]
    else:
        elements = (E4M3 if format.bits == 8 else E2M1)[codes]
        with np.errstate(over="ignore"):
            values = elements * (E4M3 if format.mode == "nvfp4" else E8M0)[scales.stored][..., None]
    rows: Floats = values.reshape(*words.shape[:-1], -1)
    return rows


def generator(purpose: str) -> np.random.RandomState:
    """The legacy generator, whose streams numpy promises never to change."""
    return np.random.RandomState(zlib.crc32(purpose.encode()))


def draw_bytes(random: np.random.RandomState, rows: int, size: int) -> NDArray[np.uint8]:
    return np.frombuffer(random.bytes(rows * size), np.uint8).reshape(rows, size).copy()


def stored_sample(format: Format, dtype: str) -> Tensors:
    """Any bytes at all as codes and as U8 scales, in a shape that fills no strip or vector."""
    random, rows, groups = generator(f"{format} {dtype}"), 150, 19
    codes = draw_bytes(random, rows, groups * format.group_size * format.bits // 8)
    parts = {"weight": Tensor("U32", codes.view(np.uint32))}
    if format.mode != "affine":
        return parts | {"scales": Tensor("U8", draw_bytes(random, rows, groups))}
    return parts | {p: Tensor.of(random.randn(rows, groups), dtype) for p in ("scales", "biases")}


def float_sample(dtype: str) -> Tensor:
    """Rows of every magnitude, and a quantizer's corners: zeros of each sign, one value, ties."""
    random = generator(dtype)
    values = random.randn(300, 128) * 10 ** random.uniform(-9, 3.5, (300, 1))
    values[:3] = np.array([0.0, -0.0, 0.02])[:, None]
    values[3:9] = random.randint(-24, 25, (6, 128)) / 4
    return Tensor.of(values, dtype)


def floats_digest(values: Floats) -> str:
    """Of the exact bits, except that all NaNs are alike."""
    canonical = np.where(np.isnan(values), np.float32("nan"), values)
    return hashlib.sha256(canonical.tobytes()).hexdigest()[:16]
