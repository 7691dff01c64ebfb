"""Llama in float32 numpy: an oracle for whole rows of logits that needs no torch."""

import json

import numpy as np
from tensor_files import read_folder


def read_weights(folder, config):
    tensors = read_folder(folder)
    weights = {}
    for name, tensor in tensors.items():
        module = name.removesuffix(".weight")
        if tensor.dtype == "U32":
            bits = config["quantization"]["bits"]
            scales, biases = (
                tensors[f"{module}.{p}"].floats()[..., None] for p in ("scales", "biases")
            )
            codes = (
                tensor.stored[..., None] >> np.arange(0, 32, bits, dtype=np.uint32)
                & (1 << bits) - 1
            )
            groups = codes.reshape(*scales.shape[:2], -1).astype(np.float32)
            weights[module] = (groups * scales + biases).reshape(len(scales), -1)
        elif module != name:
            weights[module] = tensor.floats()
    return weights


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


def logits(folder, tokens):
    """For a Llama with a tied head and plain rotary frequencies."""
    config = json.loads((folder / "config.json").read_text())
    weights = read_weights(folder, config)
    size = config["hidden_size"] // config["num_attention_heads"]

    def norm(x, module):
        return (
            x / np.sqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]) * weights[module]
        )

    x = weights["model.embed_tokens"][tokens]
    for layer in (f"model.layers.{i}" for i in range(config["num_hidden_layers"])):
        normed = norm(x, f"{layer}.input_layernorm")
        q, k, v = (
            (normed @ weights[f"{layer}.self_attn.{p}_proj"].T).reshape(len(x), -1, size)
            for p in "qkv"
        )
        x = x + attend(q, k, v, config["rope_theta"]) @ weights[f"{layer}.self_attn.o_proj"].T
        normed = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = (normed @ weights[f"{layer}.mlp.{p}_proj"].T for p in ("gate", "up"))
        x = x + (gate * (1 + np.tanh(gate / 2)) / 2 * up) @ weights[f"{layer}.mlp.down_proj"].T
    return norm(x, "model.norm") @ weights["model.embed_tokens"].T
