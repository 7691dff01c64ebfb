"""Remakes the expected values of the tiny checkpoints in tests/python/tiny_cases.py.

transformers and mlx-lm write each checkpoint, float32 transformers scores its prompt, and the
results go to tests/python/expected/. On the way it checks that the tests rebuild the very same
checkpoints. With --apus it also checks that mlx-lm runs what that program writes.
"""

import argparse
import contextlib
import io
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx_lm
import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch.overrides import TorchFunctionMode
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "python"))

import tiny_models
from tensor_files import INDEX, Tensor, digest, read_file, read_folder, write_file
from tiny_cases import BY_NAME, CASES, Case
from tiny_families import Config
from tiny_models import LOGPROBS, RECORDS
from tiny_naming import is_offset_norm, without_borrowed, wrap_config

TORCH_TYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
EAGER = {"dtype": torch.float32, "attn_implementation": "eager", "experts_implementation": "eager"}
UNUSED = re.compile(r"visual|vision|audio|^mtp\.")
SMALLEST_ROUTER_MARGIN = 2e-5

Logprobs = NDArray[np.float32]
Weights = dict[str, NDArray[np.float32]]


def read_json(path: Path) -> Any:
    return json.loads(path.read_text())


def drawn_floats(case: Case) -> Weights:
    tensors = without_borrowed(case.config, tiny_models.draw_weights(case))
    return {name: tensor.floats() for name, tensor in tensors.items()}


def build_model(config: Config, weights: Weights) -> Any:
    """A float32 text model, which must have exactly these tensors."""
    parsed = AutoConfig.for_model(**json.loads(json.dumps(config)))
    model = AutoModelForCausalLM.from_config(parsed, **EAGER)
    state = {name: torch.tensor(values) for name, values in weights.items()}
    if config["tie_word_embeddings"]:
        state["lm_head.weight"] = state["model.embed_tokens.weight"]
    model.load_state_dict(state, strict=True)
    return model.eval()


def write_wrapped(case: Case, folder: Path) -> None:
    """The towers are mere samples, so transformers only reads these tensors."""
    config = wrap_config(case.config)
    tiny_models.write_checkpoint(folder, config, tiny_models.source_weights(case))
    if not case.old_spelling:
        AutoConfig.from_pretrained(folder).save_pretrained(folder)


def write_with_transformers(case: Case, folder: Path) -> None:
    model = build_model(case.config, drawn_floats(case)).to(TORCH_TYPES[case.dtype])
    model.save_pretrained(folder, max_shard_size="150KB" if case.sharded else "5GB")
    tiny_models.write_tokenizer(folder)
    if case.old_spelling:
        config = read_json(folder / "config.json")
        for key in ("rope_parameters", "per_layer_config", "num_local_experts"):
            config.pop(key, None)
        config["torch_dtype"] = config.pop("dtype")
        if "rope_theta" in case.config:
            config["rope_scaling"] = None
        (folder / "config.json").write_text(json.dumps(config | case.config))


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


def text_name(mlx_name: str) -> str:
    """transformers' name for what holds an MLX tensor."""
    name = mlx_name.removeprefix("language_model.")
    name = re.sub(r"(switch_mlp|experts\.switch_glu)\.(\w+)\.weight", r"experts.\2", name)
    return re.sub(r"experts\.(gate|up)_proj$", "experts.gate_up_proj", name)


def load_converted(case: Case, folder: Path) -> Any:
    stored = read_folder(folder)
    floats = {name: tensor.floats() for name, tensor in stored.items()}
    for module, format in quantized_modules(folder).items():
        # Widened scales and biases make mx.dequantize work in float32.
        codes = mx.array(stored[f"{module}.weight"].stored)
        scales, biases = (mx.array(floats.pop(f"{module}.{p}")) for p in ("scales", "biases"))
        decoded = mx.dequantize(codes, scales, biases, format["group_size"], format["bits"])
        floats[f"{module}.weight"] = np.array(decoded)
    weights: Weights = {}
    for mlx_name, values in sorted(floats.items()):
        name = text_name(mlx_name)
        if name in weights:
            values = np.concatenate([weights[name], values], axis=1)  # Gate, then up.
        elif "conv1d" in name:
            values = values.swapaxes(1, 2)
        weights[name] = values - np.float32(is_offset_norm(case.config, name))
    return build_model(case.config, weights)


def load_original(case: Case, folder: Path) -> Any:
    loader = AutoModelForImageTextToText if case.wrapped else AutoModelForCausalLM
    model, report = loader.from_pretrained(folder, output_loading_info=True, **EAGER)
    assert all(UNUSED.search(name) for name in report["missing_keys"]), report
    return model


def load_oracle(case: Case, folder: Path) -> Any:
    model = (load_converted if case.by_mlx else load_original)(case, folder)
    # Gemma rounds this factor to the type of its weights, which widening them would undo.
    for module in model.modules():
        if hasattr(module, "embed_scale"):
            module.embed_scale = module.embed_scale.to(TORCH_TYPES[case.dtype]).float()
    return model


def score(model: Any, prompt: list[int]) -> Logprobs:
    """The logprob of every token but the first."""
    tokens = torch.tensor(prompt)
    with torch.no_grad():
        logprobs = model(tokens[None]).logits[0, :-1].log_softmax(-1)
    return np.array(logprobs.gather(1, tokens[1:, None])[:, 0].tolist(), np.float32)


class Int8Inputs(TorchFunctionMode):  # type: ignore[misc]
    """Rounds each quantized product's input as the CPU back end does."""

    def __init__(self, model: Any, folder: Path) -> None:
        super().__init__()
        self.group_sizes = {}  # By storage, which also finds a tied head and each expert.
        for module, format in quantized_modules(folder).items():
            storage = model.get_parameter(text_name(f"{module}.weight")).untyped_storage()
            largest = 64 if format["bits"] <= 4 else 32
            self.group_sizes[storage.data_ptr()] = min(format["group_size"], largest)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.linear and (
            size := self.group_sizes.get(args[1].untyped_storage().data_ptr())
        ):
            groups = args[0].unflatten(-1, (-1, size))
            scales = (groups.abs().amax(-1, keepdim=True) / 127).clamp(min=1e-30)
            args = (((groups / scales).round() * scales).flatten(-2), *args[1:])
        return func(*args, **kwargs or {})


class Bf16Operands(TorchFunctionMode):  # type: ignore[misc]
    """Rounds both operands of a product as the CUDA back end does, unless its weights are F32."""

    def __init__(self, case: Case, model: Any, folder: Path) -> None:
        super().__init__()
        self.rounds_all = case.dtype != "F32"
        self.quantized = Int8Inputs(model, folder).group_sizes.keys()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.linear and (
            self.rounds_all or args[1].untyped_storage().data_ptr() in self.quantized
        ):
            args = (args[0].bfloat16().float(), args[1].bfloat16().float(), *args[2:])
        return func(*args, **kwargs or {})


class RouterMargins(TorchFunctionMode):  # type: ignore[misc]
    """Finds how near the last expert chosen comes to the first one left out."""

    smallest = np.inf

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.topk:
            count = args[1] if len(args) > 1 else kwargs["k"]
            best = torch.topk(args[0], count + 1).values.log()
            self.smallest = min(self.smallest, float((best[:, -2] - best[:, -1]).min()))
        return func(*args, **kwargs or {})


def rounding_error(model: Any, rounding: Any, prompt: list[int]) -> dict[str, float]:
    exact = score(model, prompt)
    with rounding:
        errors = score(model, prompt) - exact
    return {key: round(value, 5) for key, value in tiny_models.error_sizes(errors).items()}


def check_scaling_matters(case: Case, logprobs: Logprobs) -> None:
    """Changing any one setting of the RoPE scaling must be far outside the tests' tolerance."""
    weights = drawn_floats(case)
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
    (write_wrapped if case.wrapped else write_with_transformers)(case, source)
    if case.by_mlx:
        folder = scratch / "mlx"
        write_with_mlx(case, source, folder)
    record = describe(folder)
    assert record["digest"] == digest(tiny_models.stored_weights(case)), "the tests' tensors differ"
    assert (len(record["files"]) > 1) == case.sharded

    model = load_oracle(case, folder)
    with RouterMargins() as margins:
        logprobs = score(model, case.prompt())
    assert case.format or margins.smallest > SMALLEST_ROUTER_MARGIN, "rename it to break a near tie"
    if case.format or case.dtype != "F32":
        rounding = Bf16Operands(case, model, folder)
        record["bf16_error"] = rounding_error(model, rounding, case.prompt())
    if case.format:
        record["int8_error"] = rounding_error(model, Int8Inputs(model, folder), case.prompt())
    elif "rope_scaling" in case.config:
        check_scaling_matters(case, logprobs)
    if apus and case.format and not case.exceptions:
        check_apus(apus, case, source, folder, scratch)
    return record, logprobs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--apus", type=Path, help="the program whose output mlx-lm must load")
    parser.add_argument("names", nargs="*", help="remake only these cases, and keep the others")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - BY_NAME.keys():
        parser.error(f"no case is named {', '.join(sorted(unknown))}")
    cases = [BY_NAME[name] for name in arguments.names] or CASES
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)

    records = read_json(RECORDS) if arguments.names else {}
    logprobs = read_file(LOGPROBS) if arguments.names else {}
    for case in cases:
        with tempfile.TemporaryDirectory() as scratch:
            records[case.name], values = run_case(case, Path(scratch), arguments.apus)
        logprobs[case.name] = Tensor("F32", values)
        print(case.name, records[case.name].get("int8_error", ""), flush=True)
    lines = [f"{json.dumps(name)}: {json.dumps(record)}" for name, record in records.items()]
    RECORDS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    write_file(LOGPROBS, logprobs)

    for case in cases:
        with tempfile.TemporaryDirectory() as scratch:
            rebuilt = describe(tiny_models.rebuild(case, Path(scratch)))
        assert rebuilt.items() <= records[case.name].items(), case.name


if __name__ == "__main__":
    main()
