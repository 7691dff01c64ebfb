"""The tensors of a tiny audio tower, for tiny_towers.py."""

from typing import Any

from tiny_families import Config, Shapes, linear, norms

CLAMPS = ("input_min", "input_max", "output_min", "output_max")
FRAMES_A_TOKEN = 4


def audio_config(width: int, heads: int, channels: tuple[int, int], **more: Any) -> Config:
    """The first number of channels is also that of the mel bins."""
    return {
        "model_type": "gemma4_audio",
        "hidden_size": width,
        "num_attention_heads": heads,
        "num_hidden_layers": 2,
        "subsampling_conv_channels": list(channels),
        "conv_kernel_size": 5,
        "attention_chunk_size": 12,
        "attention_context_left": 13,
        "output_proj_dims": 64,
        "use_clipped_linears": True,
    } | more


def layer_shapes(audio: Config) -> Shapes:
    width = audio["hidden_size"]
    layer = norms(width, "norm_pre_attn", "norm_post_attn", "norm_out")
    layer |= norms(width, "lconv1d.pre_layer_norm", "lconv1d.conv_norm")
    layer |= linear("self_attn.relative_k_proj", width, width)
    layer["self_attn.per_dim_scale"] = (width // audio["num_attention_heads"],)
    layer["lconv1d.depthwise_conv1d.weight"] = (width, 1, audio["conv_kernel_size"])
    matrices = {f"self_attn.{n}": (width, width) for n in ("q_proj", "k_proj", "v_proj", "post")}
    matrices |= {"lconv1d.linear_start": (2 * width, width), "lconv1d.linear_end": (width, width)}
    for mlp in ("feed_forward1", "feed_forward2"):
        layer |= norms(width, f"{mlp}.pre_layer_norm", f"{mlp}.post_layer_norm")
        matrices[f"{mlp}.ffw_layer_1"] = (4 * width, width)
        matrices[f"{mlp}.ffw_layer_2"] = (width, 4 * width)
    for name, shape in matrices.items():
        layer |= linear(f"{name}.linear", *shape)
        layer |= {f"{name}.{clamp}": () for clamp in CLAMPS if audio["use_clipped_linears"]}
    return layer


def audio_shapes(audio: Config, text_width: int) -> Shapes:
    """Under Hugging Face's names."""
    width, outputs = audio["hidden_size"], audio["output_proj_dims"]
    first, second = audio["subsampling_conv_channels"]
    entry = linear("input_proj_linear", width, first // FRAMES_A_TOKEN * second)
    entry |= {"layer0.conv.weight": (first, 1, 3, 3), "layer1.conv.weight": (second, first, 3, 3)}
    entry |= norms(first, "layer0.norm") | norms(second, "layer1.norm")
    tower = {f"subsample_conv_projection.{name}": shape for name, shape in entry.items()}
    for index in range(audio["num_hidden_layers"]):
        tower |= {f"layers.{index}.{name}": shape for name, shape in layer_shapes(audio).items()}
    tower |= linear("output_proj", outputs, width, bias=True)
    projection = linear("model.embed_audio.embedding_projection", text_width, outputs)
    return {f"model.audio_tower.{name}": shape for name, shape in tower.items()} | projection
