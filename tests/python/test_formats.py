"""Every MLX format: its weights against mx.dequantize, and a tiny Llama against numpy."""

import json
import subprocess
from dataclasses import asdict

import llama_oracle
import mlx_formats
import numpy as np
import pytest
from commands import assert_refused, attempt, succeed
from mlx_formats import FLOAT_MODES, FLOAT_TYPES, FORMATS, Format, decode, floats_digest
from safetensors.numpy import save_file
from tensor_files import SINGLE, Tensor, write_file
from tiny_families import family, shapes
from tiny_models import write_checkpoint

RECORDS = json.loads(mlx_formats.RECORDS.read_text())
LLAMA = family("llama", 128, 384, 4, 2, tie_word_embeddings=True)
MATRICES = [name.removesuffix(".weight") for name, shape in shapes(LLAMA).items() if shape[1:]]
TEXT = "Swifts sleep on the wing, and may not land for ten months.\n" * 3
MXFP4, NVFP4, MXFP8 = FLOAT_MODES
UP = "model.layers.0.mlp.up_proj"


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_weights_decode_as_in_mlx(build, tmp_path, format):
    (tmp_path / "config.json").write_text(json.dumps({"quantization": asdict(format)}))
    for dtype in FLOAT_TYPES:
        parts = mlx_formats.stored_sample(format, dtype)
        write_file(tmp_path / SINGLE, {f"table.{name}": part for name, part in parts.items()})
        expected = decode(parts, format)
        assert floats_digest(expected) == RECORDS["dequantized"][f"{format} {dtype}"]
        for isa in ("portable", "auto"):
            command = [build / "tests/unpack_driver", tmp_path, "table", *expected.shape, isa]
            rows = subprocess.check_output([str(word) for word in command])
            assert floats_digest(np.frombuffer(rows, np.float32)) == floats_digest(expected)


def draw_matrix(random, format, rows, columns):
    """Random codes, with scales that give each row a length near 1."""
    codes = mlx_formats.draw_bytes(random, rows, columns * format.bits // 8)
    if format == MXFP8:
        codes &= 0xBF  # Below 2, and so never NaN.
    parts = {"weight": Tensor("U32", codes.view(np.uint32))}
    sizes = random.uniform(0.5, 1.5, (rows, columns // format.group_size)) / np.sqrt(columns)
    if format.mode == "affine":
        scales = sizes * random.choice([-3.5, 3.5], sizes.shape) / 2**format.bits
        biases = -scales * (2**format.bits - 1) / 2
        return parts | {"scales": Tensor.of(scales, "BF16"), "biases": Tensor.of(biases, "BF16")}
    table = mlx_formats.E4M3[:127] if format == NVFP4 else mlx_formats.E8M0[:255]
    scales = np.searchsorted(table, sizes * (1.5 if format == MXFP8 else 0.3))
    return parts | {"scales": Tensor("U8", scales.astype(np.uint8))}


def draw_llama(usual, exceptions):
    """Its config and tensors. An exception of None is a float matrix."""
    random = mlx_formats.generator(str(usual))
    settings, tensors = asdict(usual), {}
    for name, shape in shapes(LLAMA).items():
        module = name.removesuffix(".weight")
        format = exceptions.get(module, usual)
        if len(shape) == 1:
            tensors[name] = Tensor.of(1 + 0.3 * random.randn(*shape), "BF16")
        elif format:
            parts = draw_matrix(random, format, *shape)
            tensors |= {f"{module}.{part}": tensor for part, tensor in parts.items()}
        else:
            tensors[name] = Tensor.of(random.randn(*shape) / np.sqrt(shape[1]), "BF16")
    for module, format in exceptions.items():
        # As mlx-lm writes it, an affine exception names no mode.
        given = asdict(format).items() if format else []
        settings[module] = {key: value for key, value in given if value != "affine"} or False
    return LLAMA | {"quantization": settings}, tensors


def mean_kl(reference, logits):
    def logprobs(x):
        return x - np.log(np.exp(x.astype(np.float64)).sum(-1, keepdims=True))

    return (np.exp(logprobs(reference)) * (logprobs(reference) - logprobs(logits))).sum(-1).mean()


MIXED = dict(zip(MATRICES, [NVFP4, MXFP8, None, *FORMATS[1:18:2], NVFP4, MXFP8], strict=False))
LLAMAS = [*((format, {}) for format in FORMATS), (MXFP4, MIXED)]


@pytest.mark.parametrize(
    ("usual", "exceptions"), LLAMAS, ids=["mixed" if more else str(f) for f, more in LLAMAS]
)
@pytest.mark.plain_only
def test_logprobs_are_as_near_as_int8_activations_allow(apus, tmp_path, usual, exceptions):
    """The two errors are at worst independent samples of one distribution. mxfp8 rounds nothing."""
    model = write_checkpoint(tmp_path / "model", *draw_llama(usual, exceptions))
    tokens = llama_oracle.encode(model, TEXT)
    exact = llama_oracle.logits(model, tokens)
    simulated = mean_kl(exact, llama_oracle.logits(model, tokens, int8=True))
    oracle = {"tokens": np.uint32(tokens), "window": np.uint32([len(tokens)]), "logits": exact}
    save_file(oracle, tmp_path / "oracle", {"format": "apus-logits", "version": "1"})
    (tmp_path / "text").write_text(TEXT)
    flags = ["--against", tmp_path / "oracle", "--kv-bits", 32, "--threads", 1, "--json"]
    score = json.loads(succeed(apus, "score", tmp_path / "text", "--model", model, *flags).stdout)
    assert simulated < 1e-3
    assert score["mean_kl"] <= 1.3 * simulated + 1e-9


def spare_biases(config, tensors):
    tensors[f"{UP}.biases"] = tensors[f"{UP}.scales"]


def too_few_scales(config, tensors):
    tensors[f"{UP}.scales"] = Tensor("U8", tensors[f"{UP}.scales"].stored[:, ::2])


def too_few_codes(config, tensors):
    tensors[f"{UP}.weight"] = Tensor("U32", tensors[f"{UP}.weight"].stored[:, ::2])


def settings(**changes):
    return lambda config, tensors: config["quantization"].update(changes)


@pytest.mark.parametrize(
    ("spoil", "causes"),
    [
        (spare_biases, [f"{UP}.biases", "mxfp4"]),
        (too_few_scales, [f"{UP}.scales", "groups of 32"]),
        (too_few_codes, [f"{UP}.weight", "4 or 8 bits"]),
        (settings(mode="mxfp6"), ["mxfp6"]),
        (settings(group_size=64), ["mxfp4", "groups of 32"]),
        (settings(**asdict(Format("affine", 4, 32))), ["mxfp4", "says otherwise"]),
        (settings(**{UP: {"bits": 4, "group_size": 32}}), [UP, "says otherwise"]),
    ],
)
def test_a_float_mode_that_contradicts_itself_is_refused(apus, tmp_path, spoil, causes):
    config, tensors = draw_llama(MXFP4, {})
    spoil(config, tensors)
    (tmp_path / "text").write_text(TEXT)
    model = write_checkpoint(tmp_path / "model", config, tensors)
    assert_refused(attempt(apus, "score", tmp_path / "text", "--model", model), *causes)
