"""Llama in float32 numpy: an oracle for whole rows of logits that needs no torch."""

import json

import numpy as np
from mlx_formats import Format, decode
from tensor_files import read_folder
from tokenizers import Tokenizer


def encode(folder, text):
    return Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids


def read_weights(folder, config):
    """Each module's weights, and each quantized one's format."""
    tensors = read_folder(folder)
    weights, formats = {}, {}
    for name, tensor in tensors.items():
        module = name.removesuffix(".weight")
        if tensor.dtype == "U32":
            given = config["quantization"].get(module, config["quantization"])
            formats[module] = Format(
                given.get("mode", "affine"), given["bits"], given["group_size"]
            )
            parts = {p: tensors.get(f"{module}.{p}") for p in ("weight", "scales", "biases")}
            weights[module] = decode(parts, formats[module])
        elif module != name:
            weights[module] = tensor.floats()
    return weights, formats


def round_to_int8(x, format):
    """In the blocks that Apus uses for weights of that format."""
    if not format or format.mode == "mxfp8":
        return x
    blocks = x.reshape(-1, min(format.group_size, 32 if format.bits > 4 else 64))
    step = np.maximum(abs(blocks).max(-1, keepdims=True) / 127, 1e-30)
    return (np.rint(blocks / step) * step).reshape(x.shape)


def attend(queries, keys, values, base):
    """Each is [tokens, heads, size]."""
    count, heads, size = queries.shape
    angles = np.arange(count)[:, None, None] * base ** (-np.arange(0, size, 2) / size)

    def rotate(x):
        turned = (x[..., : size // 2] + 1j * x[..., size // 2 :]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], -1).astype(np.float32)

    def by_head(x):
        return np.repeat(x, heads // x.shape[1], 1).swapaxes(0, 1)

    scores = by_head(rotate(queries)) @ by_head(rotate(keys)).swapaxes(1, 2) / size**0.5
    scores += np.triu(np.full((count, count), -np.inf, np.float32), 1)
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    return (
        (shares @ by_head(values) / shares.sum(-1, keepdims=True)).swapaxes(0, 1).reshape(count, -1)
    )


def logits(folder, tokens, int8=False):
    """For a Llama with a tied head and plain rotary frequencies. `int8` rounds activations."""
    config = json.loads((folder / "config.json").read_text())
    weights, formats = read_weights(folder, config)
    size = config["hidden_size"] // config["num_attention_heads"]

    def norm(x, module):
        return (
            x / np.sqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]) * weights[module]
        )

    def project(x, module):
        return (round_to_int8(x, formats.get(module)) if int8 else x) @ weights[module].T

    x = weights["model.embed_tokens"][tokens]
    for layer in (f"model.layers.{i}" for i in range(config["num_hidden_layers"])):
        normed = norm(x, f"{layer}.input_layernorm")
        q, k, v = (
            project(normed, f"{layer}.self_attn.{p}_proj").reshape(len(x), -1, size) for p in "qkv"
        )
        x = x + project(attend(q, k, v, config["rope_theta"]), f"{layer}.self_attn.o_proj")
        normed = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = (project(normed, f"{layer}.mlp.{p}_proj") for p in ("gate", "up"))
        x = x + project(gate * (1 + np.tanh(gate / 2)) / 2 * up, f"{layer}.mlp.down_proj")
    return project(norm(x, "model.norm"), "model.embed_tokens")
