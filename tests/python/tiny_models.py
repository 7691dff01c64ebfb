"""Tiny random checkpoints, rebuilt from a seed as transformers and mlx-lm wrote them.

tools/tiny_oracle.py has those two write the same checkpoints, and records their configs, shards,
digests and logprobs under expected/.
"""

import json
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tensor_files import INDEX, SINGLE, Tensor, Tensors, digest, write_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

RECORDS = Path(__file__).parent / "expected" / "tiny_models.json"
LOGPROBS = RECORDS.with_suffix(".safetensors")

Config = dict[str, Any]
Format = tuple[int, int]  # Bits and group size.


@dataclass(frozen=True)
class Case:
    name: str
    config: Config  # In the spelling of transformers 4.
    dtype: str
    old_spelling: bool = False  # Keep that spelling, rather than the one transformers 5 writes.
    sharded: bool = False
    by_mlx: bool = False
    format: Format | None = None
    # By the end of a module's name. None leaves it float.
    exceptions: dict[str, Format | None] = field(default_factory=dict)
    tokens: int = 300

    def format_of(self, module: str, columns: int) -> Format | None:
        if not self.format or columns % self.format[1]:
            return None
        ends = [end for end in self.exceptions if module.endswith(end)]
        return self.exceptions[ends[0]] if ends else self.format

    def random(self, purpose: str) -> np.random.RandomState:
        """The legacy generator, whose streams numpy promises never to change."""
        return np.random.RandomState(zlib.crc32(f"{self.name} {purpose}".encode()))

    def prompt(self) -> list[int]:
        tokens = self.random("prompt").randint(self.config["vocab_size"], size=self.tokens)
        return [int(token) for token in tokens]


def family(name: str, hidden: int, inner: int, heads: int, kv_heads: int, **more: Any) -> Config:
    return {
        "model_type": name,
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "num_hidden_layers": 2,
        "vocab_size": 301,
        "max_position_embeddings": 2048,
        "rms_norm_eps": 1e-5,
        "rope_theta": 5000.0,
        "tie_word_embeddings": False,
    } | more


TIED: Config = {"tie_word_embeddings": True}
BIASED: Config = {"attention_bias": True, "mlp_bias": True}
# So short an original context puts frequencies in all three bands: kept, blended and slowed.
LLAMA3: Config = {
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    }
}
LINEAR: Config = {"rope_scaling": {"rope_type": "linear", "factor": 2.5}}
MIXED: dict[str, Format | None] = {
    "embed_tokens": (8, 32),
    "v_proj": (8, 64),
    "0.mlp.down_proj": (4, 128),
    "1.mlp.gate_proj": (8, 128),
    "k_proj": (4, 32),
    "0.mlp.up_proj": None,
    "1.self_attn.q_proj": None,
}

CASES = [
    Case("llama", family("llama", 64, 176, 4, 4, num_hidden_layers=3), "F32"),
    Case("llama-biased", family("llama", 72, 101, 3, 1, **BIASED, **TIED), "F32", sharded=True),
    Case("llama-wide-eps", family("llama", 60, 90, 6, 2, rms_norm_eps=0.01), "F16"),
    Case("llama-linear", family("llama", 48, 64, 2, 2, **LINEAR), "BF16"),
    Case("llama3", family("llama", 96, 200, 3, 1, **LLAMA3), "F32", tokens=1150),
    Case("llama3-old", family("llama", 64, 96, 2, 1, **LLAMA3, **TIED), "BF16", old_spelling=True),
    Case("qwen2", family("qwen2", 112, 150, 7, 1), "F32", sharded=True),
    Case("qwen2-old", family("qwen2", 96, 136, 6, 2, **TIED), "F16", old_spelling=True),
    Case("qwen3", family("qwen3", 80, 168, 4, 2, head_dim=48, **TIED), "F32"),
    Case(
        "qwen3-biased-old",
        family("qwen3", 88, 120, 2, 1, head_dim=128, attention_bias=True, rope_theta=1e6),
        "BF16",
        old_spelling=True,
        sharded=True,
    ),
    Case("mlx-llama", family("llama", 64, 104, 4, 2, **BIASED), "F32", by_mlx=True),
    Case("mlx-qwen2", family("qwen2", 64, 104, 2, 1, **TIED), "BF16", True, by_mlx=True),
    Case("mlx-qwen3", family("qwen3", 64, 104, 3, 3, head_dim=32), "F16", True, by_mlx=True),
    *(
        Case(f"mlx-{name}", config, dtype, True, by_mlx=True, format=format)
        for name, config, dtype, format in [
            ("llama3-4-64", family("llama", 128, 192, 4, 2, **LLAMA3), "BF16", (4, 64)),
            ("llama-8-32", family("llama", 96, 160, 3, 1, **BIASED, **TIED), "F16", (8, 32)),
            ("llama-4-64-f32", family("llama", 64, 128, 2, 2), "F32", (4, 64)),
            ("qwen2-4-32", family("qwen2", 96, 224, 6, 2), "F16", (4, 32)),
            # The embedding is larger than one piece of `apus quantize`.
            ("qwen2-8-128", family("qwen2", 128, 256, 4, 1, vocab_size=2101), "BF16", (8, 128)),
            ("qwen3-4-128", family("qwen3", 128, 384, 4, 2, head_dim=64, **TIED), "BF16", (4, 128)),
            # The groups divide the width of neither o_proj nor down_proj.
            ("qwen3-8-64", family("qwen3", 64, 100, 3, 1, head_dim=32), "F32", (8, 64)),
        ]
    ),
    Case(
        "mlx-qwen3-mixed",
        family("qwen3", 128, 256, 4, 2, head_dim=64),
        "BF16",
        old_spelling=True,
        by_mlx=True,
        format=(4, 64),
        exceptions=MIXED,
    ),
]
BY_NAME = {case.name: case for case in CASES}


def shapes(config: Config) -> dict[str, tuple[int, ...]]:
    kind, hidden, inner = config["model_type"], config["hidden_size"], config["intermediate_size"]
    head = config.get("head_dim", hidden // config["num_attention_heads"])
    queries, keys = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    attention_bias, mlp_bias = config.get("attention_bias"), config.get("mlp_bias")
    qkv_bias = attention_bias or kind == "qwen2"
    block: dict[str, tuple[tuple[int, ...], Any]] = {
        "input_layernorm": ((hidden,), False),
        "post_attention_layernorm": ((hidden,), False),
        "self_attn.q_proj": ((queries, hidden), qkv_bias),
        "self_attn.k_proj": ((keys, hidden), qkv_bias),
        "self_attn.v_proj": ((keys, hidden), qkv_bias),
        "self_attn.o_proj": ((hidden, queries), attention_bias),
        "mlp.gate_proj": ((inner, hidden), mlp_bias),
        "mlp.up_proj": ((inner, hidden), mlp_bias),
        "mlp.down_proj": ((hidden, inner), mlp_bias),
    }
    if kind == "qwen3":
        block |= {"self_attn.q_norm": ((head,), False), "self_attn.k_norm": ((head,), False)}
    result: dict[str, tuple[int, ...]] = {
        "model.embed_tokens.weight": (config["vocab_size"], hidden),
        "model.norm.weight": (hidden,),
    }
    if not config["tie_word_embeddings"]:
        result["lm_head.weight"] = (config["vocab_size"], hidden)
    for layer in range(config["num_hidden_layers"]):
        for module, (shape, has_bias) in block.items():
            result[f"model.layers.{layer}.{module}.weight"] = shape
            if has_bias:
                result[f"model.layers.{layer}.{module}.bias"] = shape[:1]
    return result


def draw_weights(case: Case) -> Tensors:
    tensors = {}
    for name, shape in shapes(case.config).items():
        values = case.random(name).standard_normal(shape)
        if len(shape) == 2:
            values /= np.sqrt(shape[1])
        else:
            values = 0.3 * values + name.endswith("norm.weight")
        if name.endswith("up_proj.weight"):
            # A quantizer's corners: no range, one sign only, and less than its smallest step.
            values[:5] = [0 * values[0], 0 * values[1] + 0.02, *abs(values[2:4]), values[4] * 1e-8]
            values[3] *= -1
        tensors[name] = Tensor.of(values, case.dtype)
    return tensors


def quantize(tensor: Tensor, bits: int, group_size: int) -> Tensors:
    """MLX's affine format, in float32 throughout. The recorded digests hold it to MLX's bytes."""
    groups = tensor.floats().reshape(len(tensor.stored), -1, group_size)
    low, high = groups.min(-1, keepdims=True), groups.max(-1, keepdims=True)
    top = np.float32(2**bits - 1)
    step = np.maximum((high - low) / top, np.float32(1e-7))
    from_low = abs(low) > abs(high)
    edge, step = np.where(from_low, low, high), np.where(from_low, step, -step)
    steps = np.rint(edge / step)
    scales = np.divide(edge, steps, out=step, where=steps != 0)
    biases = np.where(steps != 0, edge, np.float32(0))
    codes: NDArray[Any] = np.rint((groups - biases) / scales).clip(0, top).astype(np.uint32)
    shifted = codes.reshape(len(groups), -1, 32 // bits) << np.arange(0, 32, bits, dtype=np.uint32)
    return {
        "weight": Tensor("U32", shifted.sum(-1, dtype=np.uint32)),
        "scales": Tensor.of(scales[..., 0], tensor.dtype),
        "biases": Tensor.of(biases[..., 0], tensor.dtype),
    }


def stored_weights(case: Case) -> Tensors:
    tensors = draw_weights(case)
    for name, tensor in list(tensors.items()):
        module = name.removesuffix(".weight")
        if tensor.stored.ndim == 2 and (format := case.format_of(module, tensor.stored.shape[1])):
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


def record_of(case: Case) -> Any:
    return json.loads(RECORDS.read_text())[case.name]


def rebuild(case: Case, folder: Path) -> Path:
    """Writes the checkpoint that the case's writer wrote."""
    record, tensors = record_of(case), stored_weights(case)
    assert digest(tensors) == record["digest"], "run tools/tiny_oracle.py"
    weight_map = None
    if record["files"]:
        files = [record["files"][number] for number in record["file_of_sorted_tensors"]]
        weight_map = dict(zip(sorted(tensors), files, strict=True))
    return write_checkpoint(folder, record["config"], tensors, weight_map)
