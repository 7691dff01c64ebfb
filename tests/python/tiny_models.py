"""Tiny random checkpoints, rebuilt from a seed as transformers and mlx-lm wrote them.

tools/tiny_oracle.py has those two write the same checkpoints, and records their configs, shards,
digests and logprobs under expected/.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tensor_files import INDEX, SINGLE, Tensor, Tensors, digest, read_file, write_file
from tiny_cases import Case
from tiny_families import Config, shapes
from tiny_naming import as_mlx, experts_one_by_one, is_offset_norm, without_borrowed, wrap_tensors
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

RECORDS = Path(__file__).parent / "expected" / "tiny_models.json"
LOGPROBS = RECORDS.with_suffix(".safetensors")


def draw(case: Case, name: str, shape: tuple[int, ...]) -> NDArray[Any]:
    config = case.config
    values = case.random(name).standard_normal(shape)
    if len(shape) > 1:
        values /= np.sqrt(shape[-1])
    elif name.endswith(("A_log", "dt_bias")):
        # Some heads forget at once, and some remember for hundreds of tokens.
        values = 1.5 * values - 1.5
    else:
        is_factor = not name.endswith("bias") and not is_offset_norm(config, name)
        values = 0.3 * values + is_factor
    if name.endswith("up_proj.weight"):
        # A quantizer's corners: no range, one sign only, and less than its smallest step.
        values[:5] = [0 * values[0], 0 * values[1] + 0.02, *abs(values[2:4]), values[4] * 1e-8]
        values[3] *= -1
    elif name.endswith("conv1d.weight"):
        # The last query head and the first key head are so short that the norm's epsilon counts.
        size = config["linear_key_head_dim"]
        keys = size * config["linear_num_key_heads"]
        values[keys - size : keys + size] *= 2e-3
    elif name.endswith("router.scale"):
        values *= np.sqrt(shape[0])  # The model divides by this.
    elif name.endswith("q_norm.weight") and config["model_type"] == "gemma4_text":
        values *= 2 / np.sqrt(shape[0])  # The model does not divide its scores.
    return values


def draw_weights(case: Case) -> Tensors:
    return {
        name: Tensor.of(draw(case, name, shape), case.dtype)
        for name, shape in shapes(case.config).items()
    }


def source_weights(case: Case) -> Tensors:
    """Those of the Hugging Face checkpoint."""
    tensors = draw_weights(case)
    if case.one_by_one:
        tensors = experts_one_by_one(tensors)
    return (wrap_tensors if case.wrapped else without_borrowed)(case.config, tensors)


def quantize(tensor: Tensor, bits: int, group_size: int) -> Tensors:
    """MLX's affine format, in float32 throughout. The recorded digests hold it to MLX's bytes."""
    groups = tensor.floats().reshape(*tensor.stored.shape[:-1], -1, group_size)
    low, high = groups.min(-1, keepdims=True), groups.max(-1, keepdims=True)
    top = np.float32(2**bits - 1)
    step = np.maximum((high - low) / top, np.float32(1e-7))
    from_low = abs(low) > abs(high)
    edge, step = np.where(from_low, low, high), np.where(from_low, step, -step)
    steps = np.rint(edge / step)
    scales = np.divide(edge, steps, out=step, where=steps != 0)
    biases = np.where(steps != 0, edge, np.float32(0))
    codes: NDArray[Any] = np.rint((groups - biases) / scales).clip(0, top).astype(np.uint8)
    stream = np.unpackbits(codes[..., None], axis=-1, count=bits, bitorder="little")
    words = np.packbits(stream, bitorder="little").view(np.uint32)
    return {
        "weight": Tensor("U32", words.reshape(*groups.shape[:-2], -1)),
        "scales": Tensor.of(scales[..., 0], tensor.dtype),
        "biases": Tensor.of(biases[..., 0], tensor.dtype),
    }


def stored_weights(case: Case) -> Tensors:
    if not case.by_mlx:
        return source_weights(case)
    tensors = as_mlx(case.config, draw_weights(case), case.wrapped)
    for name, tensor in list(tensors.items()):
        module, shape = name.removesuffix(".weight"), tensor.stored.shape
        if len(shape) > 1 and (format := case.format_of(module, shape[-1])):
            tensors |= {f"{module}.{part}": t for part, t in quantize(tensor, *format).items()}
    return tensors


def write_tokenizer(folder: Path) -> None:
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({text: id for id, text in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": "{{ messages }}"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def write_checkpoint(
    folder: Path, config: Config, tensors: Tensors, weight_map: dict[str, str] | None = None
) -> Path:
    """Writes an index if `weight_map` says which file each tensor is in."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    write_tokenizer(folder)
    places = weight_map or dict.fromkeys(tensors, SINGLE)
    for file in set(places.values()):
        part = {name: tensor for name, tensor in tensors.items() if places[name] == file}
        write_file(folder / file, part, {"format": "pt"})
    if weight_map:
        (folder / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    return folder


def error_sizes(errors: NDArray[Any]) -> dict[str, float]:
    return {
        "median": float(np.median(abs(errors))),
        "ninth_decile": float(np.quantile(abs(errors), 0.9)),
        "rms": float(np.sqrt(np.mean(errors**2))),
        "largest": float(abs(errors).max()),
    }


def record_of(case: Case) -> Any:
    return json.loads(RECORDS.read_text())[case.name]


def expected_logprobs(case: Case) -> NDArray[Any]:
    return read_file(LOGPROBS)[case.name].stored[: case.tokens - 1]


def suited_to(apus: Path, case: Case) -> Case:
    """The emulator is slow at float32, so it gets only the start of such a case's prompt."""
    is_slow = apus.name == "apus_emulated" and case.dtype == "F32" and not case.format
    return replace(case, tokens=100) if is_slow else case


def rebuild(case: Case, folder: Path) -> Path:
    """Writes the checkpoint that the case's writer wrote."""
    record, tensors = record_of(case), stored_weights(case)
    assert digest(tensors) == record["digest"], "run tools/tiny_oracle.py"
    weight_map = None
    if record["files"]:
        files = [record["files"][number] for number in record["file_of_sorted_tensors"]]
        weight_map = dict(zip(sorted(tensors), files, strict=True))
    return write_checkpoint(folder, record["config"], tensors, weight_map)
