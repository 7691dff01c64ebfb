"""How Hugging Face and MLX checkpoints name and arrange a text model's tensors."""

import re

import numpy as np
from tensor_files import Tensor, Tensors
from tiny_families import Config, is_borrowed

# A few tensors of each part that a text model does not use.
TOWERS = {
    "gemma4": {
        "model.vision_tower.encoder.layers.0.mlp.up_proj.linear.weight": (8, 64),
        "model.audio_tower.layers.0.feed_forward1.ffw_layer_1.input_max": (),
        "model.embed_vision.embedding_projection.weight": (8, 64),
        "model.embed_audio.embedding_projection.weight": (8, 64),
    },
    "qwen3_5": {
        "model.visual.patch_embed.proj.weight": (8, 3, 2, 2, 2),
        "mtp.fc.weight": (8, 64),
        "mtp.layers.0.input_layernorm.weight": (8,),
    },
}
VISION = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "patch_size": 2}


def wrap_config(config: Config) -> Config:
    """The config of a model with towers."""
    kind = config["model_type"].removesuffix("_text")
    wrapper = {"model_type": kind, "text_config": config}
    wrapper["tie_word_embeddings"] = config["tie_word_embeddings"]
    # mlx-lm takes Gemma's vocabulary from the top level.
    more = {"vocab_size": config["vocab_size"]} if kind == "gemma4" else {"vision_config": VISION}
    return wrapper | more


def wrap_tensors(config: Config, tensors: Tensors) -> Tensors:
    towers = TOWERS[re.sub("(_moe)?_text", "", config["model_type"])]
    return {re.sub(r"^model\.", "model.language_model.", n): t for n, t in tensors.items()} | {
        name: Tensor.of(np.ones(shape), "F32") for name, shape in towers.items()
    }


def without_borrowed(config: Config, tensors: Tensors) -> Tensors:
    return {name: tensor for name, tensor in tensors.items() if not is_borrowed(config, name)}


def unfuse(name: str, tensor: Tensor) -> Tensors:
    """The stacks in one tensor of experts, by projection."""
    parts = ["gate_proj", "up_proj"] if name.endswith("gate_up_proj") else ["down_proj"]
    stacks = np.split(tensor.stored, len(parts), axis=1)
    return {part: Tensor(tensor.dtype, stack) for part, stack in zip(parts, stacks, strict=True)}


def experts_one_by_one(tensors: Tensors) -> Tensors:
    result = {}
    for name, tensor in tensors.items():
        if ".experts." not in name:
            result[name] = tensor
            continue
        for part, stack in unfuse(name, tensor).items():
            for expert, matrix in enumerate(stack.stored):
                path = f"{name.rpartition('.')[0]}.{expert}.{part}.weight"
                result[path] = Tensor(tensor.dtype, matrix)
    return result


def is_offset_norm(config: Config, name: str) -> bool:
    """Whether the model multiplies by one plus this weight."""
    is_norm = name.endswith("norm.weight") and "linear_attn" not in name
    return is_norm and config["model_type"].startswith("qwen3_5")


def as_mlx(config: Config, tensors: Tensors, wrapped: bool) -> Tensors:
    result: Tensors = {}
    for name, tensor in without_borrowed(config, tensors).items():
        if ".experts." in name:
            block = name.partition(".experts.")[0]
            module = "switch_mlp" if block.endswith("mlp") else "experts.switch_glu"
            result |= {f"{block}.{module}.{p}.weight": t for p, t in unfuse(name, tensor).items()}
        elif "conv1d" in name:
            result[name] = Tensor(tensor.dtype, tensor.stored.swapaxes(1, 2))
        elif is_offset_norm(config, name):
            result[name] = Tensor.of(tensor.floats() + 1, tensor.dtype)
        else:
            result[name] = tensor
    return {"language_model." * wrapped + name: tensor for name, tensor in result.items()}
