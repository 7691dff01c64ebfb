"""Tiny random checkpoints with towers, in Hugging Face's naming or mlx-vlm's.

`write(BY_NAME[name], folder)` gives one that can be served. tools/tower_oracle.py records what
transformers' towers make of `patches` and `frames`.
"""

import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tiny_models
from numpy.typing import NDArray
from tensor_files import Tensor, Tensors
from tiny_audio import CLAMPS, audio_config, audio_shapes
from tiny_cases import GEMMA_E2B, GEMMA_MOE, QWEN_DENSE, QWEN_MOE, Case, Format
from tiny_families import Config, Shapes, linear, norms
from tiny_naming import as_mlx, wrap_config

EMBEDDINGS = Path(__file__).parent / "expected" / "tiny_towers.safetensors"
# The byte tokenizer leaves these ids free.
GEMMA_TOKENS = {"image_token_id": 290, "boi_token_id": 291, "eoi_token_id": 292}
GEMMA_TOKENS |= {"audio_token_id": 293, "video_token_id": 294}
QWEN_TOKENS = {"image_token_id": 290, "vision_start_token_id": 291, "vision_end_token_id": 292}
QWEN_TOKENS |= {"video_token_id": 294}

Grid = tuple[int, int]  # Width and height, in patches.


@dataclass(frozen=True)
class TowerCase:
    name: str
    text: Config
    vision: Config
    dtype: str
    grids: tuple[Grid, ...]
    audio: Config | None = None
    lengths: tuple[int, ...] = ()  # Of clips, in frames.

    @property
    def is_gemma(self) -> bool:
        return bool(self.text["model_type"] == "gemma4_text")

    @property
    def merge(self) -> int:
        return int(self.vision["pooling_kernel_size" if self.is_gemma else "spatial_merge_size"])

    @property
    def patch_values(self) -> int:
        return int(3 * self.vision.get("temporal_patch_size", 1) * self.vision["patch_size"] ** 2)

    def tokens(self, grid: Grid) -> int:
        return grid[0] * grid[1] // self.merge**2

    def random(self, purpose: str) -> np.random.RandomState:
        return np.random.RandomState(zlib.crc32(f"{self.name} {purpose}".encode()))


def gemma_vision(width: int, inner: int, heads: int, head: int, **more: Any) -> Config:
    return {
        "model_type": "gemma4_vision",
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": 2,
        "num_attention_heads": heads,
        "num_key_value_heads": heads,
        "head_dim": head,
        "patch_size": 4,
        "pooling_kernel_size": 3,
        "position_embedding_size": 900,
        "rms_norm_eps": 1e-2,
        "rope_parameters": {"rope_theta": 100.0, "rope_type": "default"},
        "standardize": False,
        "use_clipped_linears": False,
    } | more


def qwen_vision(text: Config, width: int, inner: int, heads: int, **more: Any) -> Config:
    return {
        "model_type": text["model_type"].removesuffix("_text"),
        "hidden_size": width,
        "intermediate_size": inner,
        "depth": 2,
        "num_heads": heads,
        "in_channels": 3,
        "patch_size": 4,
        "temporal_patch_size": 2,
        "spatial_merge_size": 2,
        "num_position_embeddings": 49,
        "out_hidden_size": text["hidden_size"],
        "deepstack_visual_indexes": [],
    } | more


# The last grid of the first case of each family is longer than one band of rows on a CPU.
CASES = [
    TowerCase(
        "gemma-26b",
        GEMMA_MOE,
        gemma_vision(96, 100, 2, 72, standardize=True),
        "BF16",
        ((3, 3), (6, 15), (33, 18)),
    ),
    TowerCase(
        "gemma-e2b",
        GEMMA_E2B,
        gemma_vision(64, 160, 2, 64, use_clipped_linears=True),
        "F32",
        ((12, 6), (3, 21)),
    ),
    TowerCase(
        "qwen", QWEN_DENSE, qwen_vision(QWEN_DENSE, 144, 90, 2), "BF16", ((2, 2), (4, 18), (30, 20))
    ),
    TowerCase("qwen-moe", QWEN_MOE, qwen_vision(QWEN_MOE, 96, 128, 8), "F32", ((10, 6), (2, 8))),
]
# Between them, the lengths leave every remainder of a token, and cross the ends of two bands.
AUDIO_CASES = [
    TowerCase(
        "gemma-audio",
        GEMMA_E2B,
        gemma_vision(32, 32, 1, 32),
        "BF16",
        (),
        audio_config(96, 2, (128, 4)),
        (1, 58, 7, 257),
    ),
    TowerCase(
        "gemma-audio-odd",
        GEMMA_E2B,
        gemma_vision(32, 32, 1, 32),
        "F32",
        (),
        audio_config(54, 9, (12, 5), use_clipped_linears=False, conv_kernel_size=3)
        | {"attention_chunk_size": 5, "attention_context_left": 6, "attention_logit_cap": 3.0}
        | {"residual_weight": 0.7, "rms_norm_eps": 1e-2, "output_proj_dims": 250},
        (4, 43, 518),
    ),
]
BY_NAME = {case.name: case for case in CASES + AUDIO_CASES}


def gemma_shapes(vision: Config, text_width: int) -> Shapes:
    width, inner, head = vision["hidden_size"], vision["intermediate_size"], vision["head_dim"]
    heads = head * vision["num_attention_heads"]
    matrices = {f"self_attn.{part}_proj": (heads, width) for part in "qkv"}
    matrices |= {"mlp.gate_proj": (inner, width), "mlp.up_proj": (inner, width)}
    matrices |= {"self_attn.o_proj": (width, heads), "mlp.down_proj": (width, inner)}
    layer = norms(head, "self_attn.q_norm", "self_attn.k_norm")
    for place in ("input", "post_attention", "pre_feedforward", "post_feedforward"):
        layer |= norms(width, f"{place}_layernorm")
    for name, shape in matrices.items():
        layer |= linear(f"{name}.linear", *shape)
        layer |= {f"{name}.{clamp}": () for clamp in CLAMPS if vision["use_clipped_linears"]}
    tower = linear("patch_embedder.input_proj", width, 3 * vision["patch_size"] ** 2)
    tower["patch_embedder.position_embedding_table"] = (2, vision["position_embedding_size"], width)
    if vision["standardize"]:
        tower |= {"std_bias": (width,), "std_scale": (width,)}
    for index in range(vision["num_hidden_layers"]):
        tower |= {f"encoder.layers.{index}.{name}": shape for name, shape in layer.items()}
    projection = linear("model.embed_vision.embedding_projection", text_width, width)
    return {f"model.vision_tower.{name}": shape for name, shape in tower.items()} | projection


def qwen_shapes(vision: Config, text_width: int) -> Shapes:
    width, inner, patch = vision["hidden_size"], vision["intermediate_size"], vision["patch_size"]
    merged = width * vision["spatial_merge_size"] ** 2
    matrices = {"merger.linear_fc1": (merged, merged), "merger.linear_fc2": (text_width, merged)}
    layer_norms = ["merger.norm"]
    for block in (f"blocks.{index}" for index in range(vision["depth"])):
        matrices |= {f"{block}.attn.qkv": (3 * width, width), f"{block}.attn.proj": (width, width)}
        matrices[f"{block}.mlp.linear_fc1"] = (inner, width)
        matrices[f"{block}.mlp.linear_fc2"] = (width, inner)
        layer_norms += [f"{block}.norm1", f"{block}.norm2"]
    tower = linear("pos_embed", vision["num_position_embeddings"], width)
    tower["patch_embed.proj.weight"] = (width, 3, vision["temporal_patch_size"], patch, patch)
    tower["patch_embed.proj.bias"] = (width,)
    tower |= {f"{name}.{part}": (width,) for name in layer_norms for part in ("weight", "bias")}
    for name, shape in matrices.items():
        tower |= linear(name, *shape, bias=True)
    return {f"model.visual.{name}": shape for name, shape in tower.items()}


def draw(case: TowerCase, name: str, shape: tuple[int, ...]) -> NDArray[Any]:
    random = case.random(name)
    if name.endswith(CLAMPS):  # Each cuts off a good share of the values.
        return np.array(random.uniform(0.3, 1.2) * (-1 if name.endswith("min") else 1))
    values = random.standard_normal(shape)
    if "pos_embed" in name or "position_embedding" in name:
        return 0.5 * values
    if len(shape) > 1:
        return np.asarray(values / np.sqrt(np.prod(shape[1:])))
    if name.endswith("std_bias"):
        return np.asarray(values * np.sqrt(shape[0]))  # So large are the pooled rows.
    values = 0.3 * values + (not name.endswith("bias"))
    # Gemma does not divide its scores.
    return values * 2 / np.sqrt(shape[0]) if name.endswith("q_norm.weight") else values


def tower_weights(case: TowerCase, stored_as: str = "F32") -> Tensors:
    """Under Hugging Face's names. The values are exact in the case's type."""
    shapes = (gemma_shapes if case.is_gemma else qwen_shapes)(case.vision, case.text["hidden_size"])
    if case.audio:
        shapes |= audio_shapes(case.audio, case.text["hidden_size"])
    drawn = {name: Tensor.of(draw(case, name, shape), case.dtype) for name, shape in shapes.items()}
    return {name: Tensor.of(np.asarray(t.floats()), stored_as) for name, t in drawn.items()}


def tower_as_mlx(tensors: Tensors) -> Tensors:
    result = {}
    for name, tensor in tensors.items():
        if name.endswith(("patch_embed.proj.weight", "conv.weight", "conv1d.weight")):
            tensor = Tensor(tensor.dtype, np.moveaxis(tensor.stored, 1, -1))
        result[name.removeprefix("model.").replace("visual.", "vision_tower.")] = tensor
    return result


def quantized(tensors: Tensors, format: Format) -> Tensors:
    """Every matrix whose rows the groups divide."""
    result = dict(tensors)
    for name, tensor in tensors.items():
        shape, module = tensor.stored.shape, name.removesuffix(".weight")
        if len(shape) == 2 and shape[1] % format[1] == 0:
            result |= {f"{module}.{p}": t for p, t in tiny_models.quantize(tensor, *format).items()}
    return result


def config_of(case: TowerCase) -> Config:
    tokens = GEMMA_TOKENS if case.is_gemma else QWEN_TOKENS
    towers = {"vision_config": case.vision} | ({"audio_config": case.audio} if case.audio else {})
    return wrap_config(case.text) | towers | tokens


def all_weights(case: TowerCase, by_mlx: bool = False) -> Tensors:
    text = tiny_models.draw_weights(Case(case.name, case.text, case.dtype))
    if by_mlx:
        return as_mlx(case.text, text, wrapped=True) | tower_as_mlx(tower_weights(case))
    nested = {re.sub(r"^model\.", "model.language_model.", n): t for n, t in text.items()}
    return nested | tower_weights(case)


def write(case: TowerCase, folder: Path, by_mlx: bool = False) -> Path:
    return tiny_models.write_checkpoint(folder, config_of(case), all_weights(case, by_mlx))


def patches(case: TowerCase, grid: Grid) -> NDArray[np.float32]:
    """In place of a processor's pixel_values."""
    shape = (grid[0] * grid[1], case.patch_values)
    return case.random(f"patches {grid}").uniform(case.is_gemma - 1, 1, shape).astype(np.float32)


def frames(case: TowerCase, length: int) -> NDArray[np.float32]:
    """In place of a processor's input_features."""
    assert case.audio
    shape = (length, case.audio["subsampling_conv_channels"][0])
    return case.random(f"frames {length}").uniform(-6, 3, shape).astype(np.float32)


def record_name(case: TowerCase, size: Grid | int) -> str:
    return f"{case.name} {size}" if isinstance(size, int) else f"{case.name} {size[0]}x{size[1]}"
