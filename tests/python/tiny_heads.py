"""Tiny models with drafting heads, in each of the layouts that heads are published in.

Weights are drawn from a seed. tools/head_oracle.py trains some, and records what it added to them,
and what transformers and mlx-vlm then draft, under expected/.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tensor_files import Tensor, Tensors, read_file
from tiny_cases import Case
from tiny_families import (
    Config,
    delta,
    gemma4,
    gemma_experts,
    keys_as_values,
    linear,
    norms,
    per_layer,
    qwen3_5,
    qwen_experts,
    shapes,
)
from tiny_models import draw, quantize, write_checkpoint
from tiny_naming import as_mlx, experts_one_by_one, without_borrowed

RECORDS = Path(__file__).parent / "expected" / "tiny_heads.json"
ARRAYS = RECORDS.with_suffix(".safetensors")
LEARNED_STEP = 1 / 64  # What training added to a weight is stored as an int8 of these.

VOCABULARY = 256
SYMBOLS = 16  # The trained models' language has so many tokens, from FIRST_SYMBOL on.
FIRST_SYMBOL = 65
WINDOW = 24
# The first draft then sees one slot of a page that the model's next token does not.
PROMPT_TOKENS = WINDOW + 63
DEPTH = 3
ROUNDS = 12


@dataclass(frozen=True)
class Pair:
    name: str
    target: Config
    assistant: Config | None = None  # Qwen's head has no config of its own.
    trained: bool = False

    def prompt(self, length: int = PROMPT_TOKENS, seed: int = 0) -> list[int]:
        return [int(token) for token in speak(np.random.RandomState(seed), 1, length)[0]]


def speak(random: np.random.RandomState, count: int, length: int) -> Any:
    """Texts in which a token mostly follows from the two before it.

    Each column of the table is a permutation, so greedy decoding falls into no short loop.
    """
    table = np.random.RandomState(7).rand(SYMBOLS, SYMBOLS).argsort(axis=0)
    texts = random.randint(SYMBOLS, size=(count, length))
    follows = random.rand(count, length) < 0.85
    for i in range(2, length):
        texts[:, i] = np.where(follows[:, i], table[texts[:, i - 2], texts[:, i - 1]], texts[:, i])
    return texts + FIRST_SYMBOL


def assistant_for(target: Config, width: int, heads: int, **more: Any) -> Config:
    shared = {key: target[key] for key in (*keys_as_values(1), "sliding_window") if key in target}
    text = gemma4("SF", width, 64, heads, target["num_key_value_heads"], **shared, **SIZES)
    text |= {"num_kv_shared_layers": 2, "vocab_size_per_layer_input": 0}
    text |= {"final_logit_softcapping": None, "use_bidirectional_attention": None}
    return {
        "model_type": "gemma4_assistant",
        "backbone_hidden_size": target["hidden_size"],
        "tie_word_embeddings": True,
        "text_config": text,
    } | more


SIZES: Config = {"vocab_size": VOCABULARY, "max_position_embeddings": 16384}
GEMMA = gemma4("SSF", 64, 64, 2, 2, **keys_as_values(1), **gemma_experts(4, 2, 32), **SIZES)
GEMMA["sliding_window"] = WINDOW
SMALL_GEMMA = gemma4("SFSFSF", 80, 48, 2, 1, **per_layer(16, 2, True), **SIZES)
SMALL_GEMMA |= {"sliding_window": WINDOW, "vocab_size_per_layer_input": VOCABULARY}
CLUSTERS = {"use_ordered_embeddings": True, "num_centroids": 32, "centroid_intermediate_top_k": 5}
QWEN = qwen3_5("LF", 64, 64, 2, 1, **qwen_experts(4, 2, 64), **SIZES) | delta(1, 2, 32, 32)

PAIRS = {
    pair.name: pair
    for pair in [
        Pair("gemma", GEMMA, assistant_for(GEMMA, 64, 2), trained=True),
        Pair("gemma-clustered", SMALL_GEMMA, assistant_for(SMALL_GEMMA, 48, 3, **CLUSTERS)),
        Pair("qwen-moe", QWEN, trained=True),
        Pair("qwen", qwen3_5("LFL", 70, 90, 4, 2, **SIZES, tie_word_embeddings=True)),
    ]
}


def head_layers(pair: Pair) -> Config:
    """The config of a text model that has the head's layers."""
    if pair.assistant:
        config: Config = pair.assistant["text_config"]
        return config
    return pair.target | {"num_hidden_layers": 1, "layer_types": ["full_attention"]}


def own_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    every = shapes(config)
    kept = without_borrowed(config, dict.fromkeys(every, Tensor.of(np.zeros(1), "F32")))
    return {name: every[name] for name in kept}


def head_shapes(pair: Pair) -> dict[str, tuple[int, ...]]:
    config, width = head_layers(pair), pair.target["hidden_size"]
    own = own_shapes(config)
    if not pair.assistant:
        kept = {n: shape for n, shape in own.items() if "embed" not in n and "lm_head" not in n}
        more = linear("fc", width, 2 * width)
        more |= norms(width, "pre_fc_norm_embedding", "pre_fc_norm_hidden")
        return {"mtp." + n.removeprefix("model."): shape for n, shape in (kept | more).items()}
    hidden = config["hidden_size"]
    own |= linear("pre_projection", hidden, 2 * width) | linear("post_projection", width, hidden)
    if pair.assistant.get("use_ordered_embeddings"):
        own |= linear("masked_embedding.centroids", pair.assistant["num_centroids"], hidden)
    return own


def drawn(pair: Pair, part: str) -> dict[str, Any]:
    """The "target" or the "head" before training."""
    config = pair.target if part == "target" else head_layers(pair)
    wanted = own_shapes(config) if part == "target" else head_shapes(pair)
    case = Case(f"{pair.name} {part}", config, "F32")
    return {
        name: draw(case, name, shape) - ("pre_fc_norm" in name) for name, shape in wanted.items()
    }


def weights(pair: Pair, part: str, dtype: str = "F32", learned: Tensors | None = None) -> Tensors:
    """Under Hugging Face's names. Every type holds the same values."""
    learned = read_file(ARRAYS) if learned is None else learned
    tensors = {}
    for name, values in drawn(pair, part).items():
        if added := learned.get(f"{pair.name} {part} {name}"):
            values = values + added.floats() * LEARNED_STEP
        tensors[name] = Tensor.of(Tensor.of(values, "BF16").floats(), dtype)
    if "masked_embedding.centroids.weight" in tensors:
        ordering = np.random.RandomState(3).permutation(VOCABULARY).astype("<i8")
        tensors["masked_embedding.token_ordering"] = Tensor("I64", ordering)
    return tensors


def split_off(pair: Pair, head: Tensors) -> tuple[Config, Tensors]:
    """As mlx-vlm stores Qwen's head."""
    tensors = {n.removeprefix("mtp."): t for n, t in as_mlx(pair.target, head, False).items()}
    for name in ("pre_fc_norm_embedding.weight", "pre_fc_norm_hidden.weight"):
        tensors[name] = Tensor.of(tensors[name].floats() + 1, tensors[name].dtype)
    return {"model_type": "qwen3_5_mtp", "text_config": pair.target}, tensors


def quantized(config: Config, tensors: Tensors, bits: int) -> tuple[Config, Tensors]:
    """Every matrix, as in Gemma's QAT assistants."""
    result = dict(tensors)
    for name, tensor in tensors.items():
        if tensor.stored.ndim > 1:
            parts = quantize(tensor, bits, 64)
            result |= {name.removesuffix("weight") + part: t for part, t in parts.items()}
    return config | {"quantization": {"group_size": 64, "bits": bits}}, result


def write_pair(
    pair: Pair, folder: Path, layout: str = "usual", dtype: str = "F32", window: int = WINDOW
) -> tuple[Path, Path | None]:
    """The model's folder, and the head's unless that is inside.

    The other layouts are "qat" for an assistant, and "one-by-one" and "split" for Qwen's head.
    """
    model, target = weights(pair, "target", dtype), pair.target
    head = weights(pair, "head", "BF16" if layout == "qat" else dtype)
    if pair.assistant:
        target = target | {"sliding_window": window}
        config = pair.assistant | {"text_config": head_layers(pair) | {"sliding_window": window}}
        if layout == "qat":
            config, head = quantized(config, head, 4)
    elif layout == "split":
        config, head = split_off(pair, head)
    else:
        both = experts_one_by_one(model | head) if layout == "one-by-one" else model | head
        return write_checkpoint(folder / "model", target, both), None
    return (
        write_checkpoint(folder / "model", target, model),
        write_checkpoint(folder / "head", config, head),
    )


def head_flags(head: Path | None) -> tuple[str | Path, ...]:
    return ("--mtp", "--mtp-assistant-model", head) if head else ("--mtp",)


def record_of(name: str) -> Any:
    return json.loads(RECORDS.read_text())[name]


def expected_logits(name: str) -> Any:
    """[DEPTH][VOCABULARY], of the first round."""
    return read_file(ARRAYS)[f"{name} logits"].stored
