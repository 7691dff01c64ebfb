"""The tiny checkpoints that the tests compare with transformers."""

import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tiny_families import (
    Config,
    delta,
    family,
    gemma4,
    gemma_experts,
    keys_as_values,
    per_layer,
    qwen3_5,
    qwen3_moe,
    qwen_experts,
)

Format = tuple[int, int]  # Bits and group size.

ROUTERS = ("router.proj", "mlp.gate", "shared_expert_gate")


@dataclass(frozen=True)
class Case:
    name: str
    config: Config  # The text model's, in the spelling of published checkpoints.
    dtype: str
    old_spelling: bool = False  # Keep that spelling, rather than the one transformers now writes.
    sharded: bool = False
    by_mlx: bool = False
    format: Format | None = None
    # By the end of a module's name. None leaves it float.
    exceptions: dict[str, Format | None] = field(default_factory=dict)
    tokens: int = 300
    wrapped: bool = False  # Inside a model with towers.
    one_by_one: bool = False  # Its source has tensors for each expert.

    def format_of(self, module: str, columns: int) -> Format | None:
        if not self.format or columns % self.format[1]:
            return None
        if module.endswith(ROUTERS):
            return (8, 64)
        ends = [end for end in self.exceptions if module.endswith(end)]
        return self.exceptions[ends[0]] if ends else self.format

    def random(self, purpose: str) -> np.random.RandomState:
        """The legacy generator, whose streams numpy promises never to change."""
        return np.random.RandomState(zlib.crc32(f"{self.name} {purpose}".encode()))

    def prompt(self) -> list[int]:
        tokens = self.random("prompt").randint(self.config["vocab_size"], size=self.tokens)
        return [int(token) for token in tokens]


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

DENSE = [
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


def wrapped(name: str, config: Config, dtype: str, **more: Any) -> Case:
    return Case(name, config, dtype, old_spelling=True, wrapped=True, **more)


def converted(name: str, config: Config, dtype: str, format: Format | None = None) -> Case:
    is_flat = config["model_type"] == "qwen3_moe"
    layout: Config = {"one_by_one": True} if is_flat else {"wrapped": True}
    return Case(f"mlx-{name}", config, dtype, True, by_mlx=True, format=format, **layout)


GEMMA_MOE = gemma4("SFSF", 72, 50, 4, 2, **keys_as_values(1), **gemma_experts(11, 3, 21))
GEMMA_DENSE = gemma4("SSF", 88, 150, 6, 6, **keys_as_values(2), sliding_window=100)
GEMMA_E2B = gemma4("SFSSFSSF", 56, 75, 3, 1, **per_layer(24, 3, True), final_logit_softcapping=5.0)
GEMMA_E4B = gemma4("SSFSF", 80, 110, 4, 2, **per_layer(16, 2, False), sliding_window=70)
GEMMA_HEADS: Config = {"head_dim": 256, "global_head_dim": 512}
GEMMA = [
    wrapped("gemma-moe", GEMMA_MOE, "F32", tokens=650),
    wrapped("gemma-dense", GEMMA_DENSE, "BF16", tokens=700),
    wrapped("gemma-e2b", GEMMA_E2B, "F32"),
    wrapped("gemma-e4b", GEMMA_E4B, "F16"),
    Case("gemma-moe-saved", GEMMA_MOE, "BF16", wrapped=True),
    Case("gemma-e2b-text", GEMMA_E2B, "F32", sharded=True),
    Case(
        "gemma-untied-text",
        gemma4(
            "SF",
            40,
            60,
            2,
            1,
            tie_word_embeddings=False,
            final_logit_softcapping=None,
            **GEMMA_HEADS,
        ),
        "F32",
        old_spelling=True,
    ),
    converted("gemma-moe", GEMMA_MOE, "F32"),
    converted("gemma-e2b", GEMMA_E2B | per_layer(16, 3, True), "BF16"),
    converted(
        "gemma-moe-4-64",
        gemma4("SSF", 128, 192, 4, 2, **keys_as_values(1), **gemma_experts(9, 3, 64)),
        "BF16",
        (4, 64),
    ),
    converted("gemma-dense-8-32", gemma4("SF", 96, 160, 4, 4, **keys_as_values(2)), "F16", (8, 32)),
    converted(
        "gemma-e2b-4-32", gemma4("SFSF", 96, 96, 2, 1, **per_layer(64, 2, True)), "BF16", (4, 32)
    ),
]

QWEN_DENSE = qwen3_5("LLLF", 72, 101, 6, 2, **delta(2, 6, 32, 16), output_gate_type="swish")
QWEN_TIED = qwen3_5("LFLF", 60, 90, 2, 1, **delta(3, 3, 24, 40), **TIED)
QWEN_MOE = qwen3_5("LFL", 68, 27, 4, 2, **qwen_experts(13, 4, 19))
QWEN3_MOE = qwen3_moe(76, 50, 4, 2, **qwen_experts(10, 3, 23))
SOME_DENSE: Config = {"num_hidden_layers": 3, "mlp_only_layers": [1], "norm_topk_prob": False}
QWEN = [
    wrapped("qwen3.5", QWEN_DENSE, "F32", tokens=650),
    wrapped("qwen3.5-tied", QWEN_TIED, "BF16"),
    wrapped("qwen3.5-moe", QWEN_MOE, "F32", tokens=620),
    wrapped("qwen3.5-moe-one-by-one", QWEN_MOE, "BF16", one_by_one=True),
    Case(
        "qwen3.5-saved",
        qwen3_5("LF", 48, 64, 2, 1, **delta(1, 2, 128, 128), head_dim=256),
        "F32",
        wrapped=True,
    ),
    Case("qwen3.5-text", QWEN_TIED, "F16"),
    Case("qwen3.5-moe-text", QWEN_MOE, "F32", sharded=True, one_by_one=True),
    converted("qwen3.5", QWEN_DENSE, "BF16"),
    converted("qwen3.5-moe", QWEN_MOE, "F32"),
    converted("qwen3.5-8-32", qwen3_5("LF", 96, 160, 3, 1, **TIED), "F16", (8, 32)),
    converted(
        "qwen3.5-moe-4-64", qwen3_5("LF", 128, 64, 4, 2, **qwen_experts(9, 4, 64)), "BF16", (4, 64)
    ),
    Case("qwen3-moe", QWEN3_MOE, "F32", old_spelling=True, one_by_one=True),
    Case("qwen3-moe-raw-weights", QWEN3_MOE | SOME_DENSE, "BF16", one_by_one=True),
    Case(
        "qwen3-moe-alternate",
        QWEN3_MOE | TIED | {"num_hidden_layers": 4, "decoder_sparse_step": 2},
        "F16",
        one_by_one=True,
    ),
    converted("qwen3-moe", QWEN3_MOE | SOME_DENSE, "F32"),
    converted(
        "qwen3-moe-4-32", qwen3_moe(128, 64, 4, 2, **qwen_experts(7, 2, 96)), "BF16", (4, 32)
    ),
    converted("qwen3-moe-3-64", qwen3_moe(64, 64, 2, 1, **qwen_experts(5, 2, 128)), "F16", (3, 64)),
]

CASES = DENSE + GEMMA + QWEN
BY_NAME = {case.name: case for case in CASES}
