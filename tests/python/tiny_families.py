"""Each family's tiny configs, and its tensors as transformers' text model holds them."""

from typing import Any

Config = dict[str, Any]
Shapes = dict[str, tuple[int, ...]]

LAYER_TYPES = {"S": "sliding_attention", "F": "full_attention", "L": "linear_attention"}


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


def layered(name: str, layers: str, *sizes: int) -> Config:
    """`layers` has a letter of LAYER_TYPES for each."""
    types = [LAYER_TYPES[letter] for letter in layers]
    config = family(name, *sizes, num_hidden_layers=len(layers), layer_types=types)
    del config["rope_theta"]
    return config | {"attention_bias": False, "rms_norm_eps": 1e-3}


def gemma4(layers: str, *sizes: int, **more: Any) -> Config:
    full = {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 3000.0}
    sliding = {"rope_type": "default", "rope_theta": 500.0}
    settings = {
        "head_dim": 32,
        "global_head_dim": 64,
        "num_global_key_value_heads": None,
        "attention_k_eq_v": False,
        "sliding_window": 37,
        "rope_parameters": {"full_attention": full, "sliding_attention": sliding},
        "hidden_activation": "gelu_pytorch_tanh",
        "enable_moe_block": False,
        "hidden_size_per_layer_input": 0,
        "vocab_size_per_layer_input": 301,
        "num_kv_shared_layers": 0,
        "use_double_wide_mlp": False,
        "final_logit_softcapping": 30.0,
        "tie_word_embeddings": True,
    }
    return layered("gemma4_text", layers, *sizes) | settings | more


def keys_as_values(kv_heads: int) -> Config:
    return {
        "attention_k_eq_v": True,
        "num_global_key_value_heads": kv_heads,
        "use_bidirectional_attention": "vision",
    }


def gemma_experts(count: int, chosen: int, width: int) -> Config:
    return dict(
        enable_moe_block=True, num_experts=count, top_k_experts=chosen, moe_intermediate_size=width
    )


def per_layer(width: int, shared_layers: int, double_wide: bool) -> Config:
    return {
        "hidden_size_per_layer_input": width,
        "num_kv_shared_layers": shared_layers,
        "use_double_wide_mlp": double_wide,
    }


def qwen3_5(layers: str, *sizes: int, **more: Any) -> Config:
    rope = {"rope_type": "default", "rope_theta": 3000.0, "partial_rotary_factor": 0.25}
    settings = {
        "head_dim": 32,
        "rope_parameters": rope | {"mrope_interleaved": True, "mrope_section": [2, 1, 1]},
        "attn_output_gate": True,
        "hidden_act": "silu",
        "full_attention_interval": layers.index("F") + 1,
        "linear_conv_kernel_dim": 4,
        "mtp_num_hidden_layers": 1,
    }
    config = layered("qwen3_5_text", layers, *sizes) | settings | delta(2, 4, 32, 32) | more
    if "num_experts" in more:
        config["model_type"] = "qwen3_5_moe_text"
        config["shared_expert_intermediate_size"] = config.pop("intermediate_size")
    return config


def delta(key_heads: int, value_heads: int, key_size: int, value_size: int) -> Config:
    return {
        "linear_num_key_heads": key_heads,
        "linear_num_value_heads": value_heads,
        "linear_key_head_dim": key_size,
        "linear_value_head_dim": value_size,
    }


def qwen_experts(count: int, chosen: int, width: int) -> Config:
    return {"num_experts": count, "num_experts_per_tok": chosen, "moe_intermediate_size": width}


def qwen3_moe(*sizes: int, **more: Any) -> Config:
    settings = dict(head_dim=32, decoder_sparse_step=1, mlp_only_layers=[], norm_topk_prob=True)
    return family("qwen3_moe", *sizes) | settings | more


def linear(name: str, rows: int, columns: int, bias: Any = False) -> Shapes:
    return {f"{name}.weight": (rows, columns)} | ({f"{name}.bias": (rows,)} if bias else {})


def norms(width: int, *names: str) -> Shapes:
    return {f"{name}.weight": (width,) for name in names}


def mlp(name: str, hidden: int, inner: int, bias: Any = False) -> Shapes:
    return (
        linear(f"{name}.gate_proj", inner, hidden, bias)
        | linear(f"{name}.up_proj", inner, hidden, bias)
        | linear(f"{name}.down_proj", hidden, inner, bias)
    )


def experts(name: str, router: str, config: Config) -> Shapes:
    count, hidden = config["num_experts"], config["hidden_size"]
    width = config["moe_intermediate_size"]
    return linear(router, count, hidden) | {
        f"{name}.gate_up_proj": (count, 2 * width, hidden),
        f"{name}.down_proj": (count, hidden, width),
    }


def attention(config: Config, head: int, kv_heads: int) -> Shapes:
    kind, hidden, bias = config["model_type"], config["hidden_size"], config.get("attention_bias")
    queries, qkv_bias = head * config["num_attention_heads"], bias or kind == "qwen2"
    gates = queries if kind.startswith("qwen3_5") else 0
    has_norms = kind.startswith(("qwen3", "gemma4"))
    return (
        linear("self_attn.q_proj", queries + gates, hidden, qkv_bias)
        | linear("self_attn.k_proj", head * kv_heads, hidden, qkv_bias)
        | linear("self_attn.v_proj", head * kv_heads, hidden, qkv_bias)
        | linear("self_attn.o_proj", hidden, queries, bias)
        | (norms(head, "self_attn.q_norm", "self_attn.k_norm") if has_norms else {})
    )


def delta_net(config: Config) -> Shapes:
    hidden, heads = config["hidden_size"], config["linear_num_value_heads"]
    values = heads * config["linear_value_head_dim"]
    channels = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + values
    block = (
        linear("in_proj_qkv", channels, hidden)
        | linear("in_proj_z", values, hidden)
        | linear("in_proj_a", heads, hidden)
        | linear("in_proj_b", heads, hidden)
        | linear("out_proj", hidden, values)
        | norms(config["linear_value_head_dim"], "norm")
        | {"conv1d.weight": (channels, 1, config["linear_conv_kernel_dim"])}
        | {"A_log": (heads,), "dt_bias": (heads,)}
    )
    return {f"linear_attn.{name}": shape for name, shape in block.items()}


def feed_forward(config: Config, layer: int) -> Shapes:
    hidden = config["hidden_size"]
    if (
        "num_experts" not in config
        or layer in config.get("mlp_only_layers", [])
        or (layer + 1) % config.get("decoder_sparse_step", 1)
    ):
        return mlp("mlp", hidden, config["intermediate_size"], config.get("mlp_bias"))
    block = experts("mlp.experts", "mlp.gate", config)
    if shared := config.get("shared_expert_intermediate_size"):
        block |= mlp("mlp.shared_expert", hidden, shared)
        block |= linear("mlp.shared_expert_gate", 1, hidden)
    return block


def plain_layer(config: Config, layer: int) -> Shapes:
    hidden = config["hidden_size"]
    if "linear_conv_kernel_dim" in config and config["layer_types"][layer] == "linear_attention":
        mixer = delta_net(config)
    else:
        head = config.get("head_dim", hidden // config["num_attention_heads"])
        mixer = attention(config, head, config["num_key_value_heads"])
    block = norms(hidden, "input_layernorm", "post_attention_layernorm")
    return block | mixer | feed_forward(config, layer)


def is_borrowed(config: Config, name: str) -> bool:
    """Whether a tensor makes keys or values in a layer that uses another layer's."""
    first = config["num_hidden_layers"] - config.get("num_kv_shared_layers", 0)
    layers = range(first, config["num_hidden_layers"])
    return any(f"layers.{layer}.self_attn.{part}_" in name for layer in layers for part in "kv")


def gemma_layer(config: Config, layer: int) -> Shapes:
    hidden, is_full = config["hidden_size"], config["layer_types"][layer] == "full_attention"
    head = config["global_head_dim" if is_full else "head_dim"]
    if is_full and config["attention_k_eq_v"]:
        block = attention(config, head, config["num_global_key_value_heads"])
        del block["self_attn.v_proj.weight"]
    else:
        block = attention(config, head, config["num_key_value_heads"])
    is_shared = layer >= config["num_hidden_layers"] - config["num_kv_shared_layers"]
    widening = 2 if is_shared and config["use_double_wide_mlp"] else 1
    block |= mlp("mlp", hidden, widening * config["intermediate_size"]) | {"layer_scalar": (1,)}
    before, after = "pre_feedforward_layernorm", "post_feedforward_layernorm"
    block |= norms(hidden, "input_layernorm", "post_attention_layernorm", before, after)
    if config["enable_moe_block"]:
        block |= experts("experts", "router.proj", config)
        block |= {"router.scale": (hidden,), "router.per_expert_scale": (config["num_experts"],)}
        block |= norms(hidden, f"{before}_2", f"{after}_1", f"{after}_2")
    if width := config["hidden_size_per_layer_input"]:
        block |= linear("per_layer_input_gate", width, hidden)
        block |= linear("per_layer_projection", hidden, width)
        block |= norms(hidden, "post_per_layer_input_norm")
    return block


def shapes(config: Config) -> Shapes:
    """With the tensors of `is_borrowed`, which published files have and the model does not."""
    hidden, layers = config["hidden_size"], config["num_hidden_layers"]
    vocabulary = config["vocab_size"]
    result = linear("model.embed_tokens", vocabulary, hidden) | norms(hidden, "model.norm")
    if not config["tie_word_embeddings"]:
        result |= linear("lm_head", vocabulary, hidden)
    if width := config.get("hidden_size_per_layer_input"):
        result |= linear("model.embed_tokens_per_layer", vocabulary, layers * width)
        result |= linear("model.per_layer_model_projection", layers * width, hidden)
        result |= norms(width, "model.per_layer_projection_norm")
    block_of = gemma_layer if config["model_type"] == "gemma4_text" else plain_layer
    for layer in range(layers):
        block = block_of(config, layer)
        result |= {f"model.layers.{layer}.{name}": shape for name, shape in block.items()}
    return result
