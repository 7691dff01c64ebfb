"""Remakes the expected values of the tiny checkpoints in tests/python/tiny_models.py.

transformers and mlx-lm write each checkpoint, float32 transformers scores its prompt, and the
results go to tests/python/expected/. On the way it checks that the tests rebuild the very same
checkpoints. With --apus it also checks that mlx-lm runs what that program writes.
"""

import argparse
import contextlib
import io
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx_lm
import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from transformers import AutoConfig, AutoModelForCausalLM

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "python"))

import tiny_models
from tensor_files import INDEX, Tensor, digest, read_folder, write_file
from tiny_models import CASES, LOGPROBS, RECORDS, Case, Config

TORCH_TYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
Logprobs = NDArray[np.float32]


def read_json(path: Path) -> Any:
    return json.loads(path.read_text())


def build_model(config: Config, weights: dict[str, NDArray[np.float32]]) -> Any:
    """A float32 model, which must have exactly these tensors."""
    settings = {key: value for key, value in config.items() if not key.startswith("quantization")}
    parsed = AutoConfig.for_model(**json.loads(json.dumps(settings)))
    model = AutoModelForCausalLM.from_config(
        parsed, dtype=torch.float32, attn_implementation="eager"
    )
    state = {name: torch.tensor(values) for name, values in weights.items()}
    if config["tie_word_embeddings"]:
        state["lm_head.weight"] = state["model.embed_tokens.weight"]
    model.load_state_dict(state, strict=True)
    return model.eval()


def write_with_transformers(case: Case, folder: Path) -> None:
    weights = {name: tensor.floats() for name, tensor in tiny_models.draw_weights(case).items()}
    model = build_model(case.config, weights).to(TORCH_TYPES[case.dtype])
    model.save_pretrained(folder, max_shard_size="150KB" if case.sharded else "5GB")
    tiny_models.write_tokenizer(folder)
    if case.old_spelling:
        config = read_json(folder / "config.json")
        del config["rope_parameters"]
        config["torch_dtype"] = config.pop("dtype")
        (folder / "config.json").write_text(
            json.dumps({"rope_scaling": None} | config | case.config)
        )


def write_with_mlx(case: Case, source: Path, folder: Path) -> None:
    def recipe(path: str, module: Any) -> Any:
        format = case.format_of(path, module.weight.shape[-1])
        if format is None or format == case.format:
            return format is not None
        return {"bits": format[0], "group_size": format[1]}

    bits, group_size = case.format or (None, None)
    with contextlib.redirect_stdout(io.StringIO()):
        mlx_lm.convert(
            str(source),
            str(folder),
            quantize=case.format is not None,
            q_bits=bits,
            q_group_size=group_size,
            quant_predicate=recipe if case.exceptions else None,
        )


def quantized_modules(folder: Path) -> dict[str, dict[str, int]]:
    recipe = read_json(folder / "config.json").get("quantization")
    names = [name for name in read_folder(folder) if name.endswith(".scales")]
    modules = [name.removesuffix(".scales") for name in names]
    return {
        module: {key: recipe.get(module, recipe)[key] for key in ("bits", "group_size")}
        for module in modules
    }


def load_oracle(folder: Path) -> Any:
    modules = quantized_modules(folder)
    if not modules:
        return AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager"
        )
    stored = read_folder(folder)
    weights = {name: tensor.floats() for name, tensor in stored.items()}
    for module, format in modules.items():
        # Widened scales and biases make mx.dequantize work in float32.
        codes = mx.array(stored[f"{module}.weight"].stored)
        scales, biases = (mx.array(weights.pop(f"{module}.{p}")) for p in ("scales", "biases"))
        values = mx.dequantize(codes, scales, biases, format["group_size"], format["bits"])
        weights[f"{module}.weight"] = np.array(values)
    return build_model(read_json(folder / "config.json"), weights)


def score(model: Any, prompt: list[int]) -> Logprobs:
    """The logprob of every token but the first."""
    tokens = torch.tensor(prompt)
    with torch.no_grad():
        logprobs = model(tokens[None]).logits[0, :-1].log_softmax(-1)
    return np.array(logprobs.gather(1, tokens[1:, None])[:, 0].tolist(), np.float32)


def int8_rounding(group_size: int) -> Callable[[Any, Any], Any]:
    def round_input(_module: Any, inputs: Any) -> Any:
        groups = inputs[0].unflatten(-1, (-1, group_size))
        scales = (groups.abs().amax(-1, keepdim=True) / 127).clamp(min=1e-30)
        return ((groups / scales).round() * scales).flatten(-2)

    return round_input


def int8_error(model: Any, folder: Path, prompt: list[int]) -> dict[str, float]:
    """What it costs to round each quantized product's input as the CPU back end does."""
    exact = score(model, prompt)
    modules = quantized_modules(folder)
    embedding = modules.pop("model.embed_tokens", None)
    if embedding and model.config.tie_word_embeddings:
        modules["lm_head"] = embedding
    for module, format in modules.items():
        group_size = min(format["group_size"], 64 if format["bits"] == 4 else 32)
        model.get_submodule(module).register_forward_pre_hook(int8_rounding(group_size))
    errors = score(model, prompt) - exact
    return {
        "rms": round(float(np.sqrt(np.mean(errors**2))), 5),
        "largest": round(float(abs(errors).max()), 5),
    }


def check_scaling_matters(case: Case, logprobs: Logprobs) -> None:
    """Changing any one setting of the RoPE scaling must be far outside the tests' tolerance."""
    weights = {name: tensor.floats() for name, tensor in tiny_models.draw_weights(case).items()}
    scaling = case.config["rope_scaling"]
    for key in scaling.keys() - {"rope_type"}:
        config = case.config | {"rope_scaling": scaling | {key: scaling[key] * 2}}
        assert abs(score(build_model(config, weights), case.prompt()) - logprobs).max() > 0.01, key


def describe(folder: Path) -> dict[str, Any]:
    weight_map = read_json(folder / INDEX)["weight_map"] if (folder / INDEX).exists() else {}
    files = sorted(set(weight_map.values()))
    return {
        "config": read_json(folder / "config.json"),
        "digest": digest(read_folder(folder)),
        "files": files,
        "file_of_sorted_tensors": [files.index(weight_map[name]) for name in sorted(weight_map)],
    }


def mlx_logits(folder: Path, prompt: list[int]) -> NDArray[np.float32]:
    model = mlx_lm.load(str(folder))[0]
    return np.array(model(mx.array([prompt])).astype(mx.float32))


def check_apus(apus: Path, case: Case, source: Path, converted: Path, scratch: Path) -> None:
    assert case.format
    flags = ["--bits", str(case.format[0]), "--group-size", str(case.format[1]), "--out"]
    quantized, synthetic = scratch / "quantized", scratch / "synthetic"
    subprocess.run([apus, "quantize", "--model", source, *flags, quantized], check=True)
    subprocess.run([apus, "synth", source, *flags, synthetic], check=True)
    prompt = case.prompt()[:16]
    assert np.array_equal(mlx_logits(quantized, prompt), mlx_logits(converted, prompt))
    assert np.isfinite(mlx_logits(synthetic, prompt)).all()


def run_case(case: Case, scratch: Path, apus: Path | None) -> tuple[dict[str, Any], Logprobs]:
    source = folder = scratch / "transformers"
    write_with_transformers(case, source)
    if case.by_mlx:
        folder = scratch / "mlx"
        write_with_mlx(case, source, folder)
    record = describe(folder)
    assert record["digest"] == digest(tiny_models.stored_weights(case)), "the tests' tensors differ"
    assert (len(record["files"]) > 1) == case.sharded

    model = load_oracle(folder)
    logprobs = score(model, case.prompt())
    if case.format:
        record["int8_error"] = int8_error(model, folder, case.prompt())
    elif "rope_scaling" in case.config:
        check_scaling_matters(case, logprobs)
    if apus and case.format and not case.exceptions:
        check_apus(apus, case, source, folder, scratch)
    return record, logprobs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--apus", type=Path, help="the program whose output mlx-lm must load")
    apus = parser.parse_args().apus
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)

    records, logprobs = {}, {}
    for case in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            records[case.name], values = run_case(case, Path(scratch), apus)
        logprobs[case.name] = Tensor("F32", values)
        print(case.name, records[case.name].get("int8_error", ""), flush=True)
    lines = [f"{json.dumps(name)}: {json.dumps(record)}" for name, record in records.items()]
    RECORDS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    write_file(LOGPROBS, logprobs)

    for case in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            rebuilt = describe(tiny_models.rebuild(case, Path(scratch)))
        assert rebuilt.items() <= records[case.name].items(), case.name


if __name__ == "__main__":
    main()
