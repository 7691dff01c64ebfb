"""The server with sliding windows and recurrent state."""

import json

import pytest
from commands import succeed
from serving import END_OF_TEXT, END_OF_TURN, serve
from wire import post

SIZES = {
    "vocab_size": 320,
    "max_position_embeddings": 256,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 8,
    "head_dim": 256,
}
# A choice that leaves the prompt copies at least 1 MiB of state.
TEXT_CONFIGS = {
    "gemma4": {
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 40,
        "hidden_size_per_layer_input": 0,
    },
    "qwen3_5": {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 16,
    },
}
MIB = 2**20


def write_model(apus, parent, family):
    config = {"model_type": family, "text_config": SIZES | TEXT_CONFIGS[family]}
    (parent / "config.json").write_text(json.dumps(config))
    succeed(apus, "synth", parent / "config.json", "--out", parent / "model")
    return parent / "model"


@pytest.mark.parametrize("family", TEXT_CONFIGS)
def test_paused_choices_say_the_same(apus, tmp_path, family):
    model = write_model(apus, tmp_path, family)
    flags = ("--ctx-size", 192, "--prefill-size", 48)
    plan = json.loads(succeed(apus, "plan", "--model", model, *flags, "--json").stdout)
    # The replies cross the end of a page, after the window has given one back.
    request = {
        "prompt": list(range(124)),
        "max_tokens": 8,
        "n": 12,
        "seed": 1,
        "temperature": 1,
        "logit_bias": {str(END_OF_TEXT): -100, str(END_OF_TURN): -100},
    }
    with serve(apus, model, *flags) as url:
        roomy = post(url, "/v1/completions", request)["choices"]
    with serve(apus, model, *flags, "--mem-limit", plan["peak_bytes"] // MIB + 6) as url:
        assert post(url, "/v1/completions", request)["choices"] == roomy
    assert len({choice["text"] for choice in roomy}) > 1


def test_a_stop_token_may_be_in_text_config_alone(apus, tmp_path):
    model = write_model(apus, tmp_path, "qwen3_5")
    config = json.loads((model / "config.json").read_text())
    config["text_config"]["eos_token_id"] = ord("A")
    (model / "config.json").write_text(json.dumps(config))
    with serve(apus, model) as url:
        for letter, reason in (("A", "stop"), ("B", "length")):
            request = {"prompt": "a", "max_tokens": 2, "logit_bias": {str(ord(letter)): 100}}
            assert post(url, "/v1/completions", request)["choices"][0]["finish_reason"] == reason
