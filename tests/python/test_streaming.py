"""Experts streamed from disk, beside the same experts in memory."""

import json
import os
import shutil

import pytest
from commands import succeed
from serving import serve
from tiny_cases import BY_NAME
from tiny_models import rebuild
from wire import post, send

# The experts take 30 MiB, at 216 KiB each.
CONFIG = {
    "model_type": "qwen3_moe",
    "vocab_size": 320,
    "max_position_embeddings": 256,
    "hidden_size": 256,
    "intermediate_size": 128,
    "moe_intermediate_size": 512,
    "num_experts": 48,
    "num_experts_per_tok": 4,
    "norm_topk_prob": True,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e4,
    "tie_word_embeddings": False,
}
MIB = 2**20
TEXT = "A swift may fly for ten months, and feeds, drinks and sleeps on the wing.\n"


@pytest.fixture(scope="module")
def mixture(apus, tmp_path_factory):
    parent = tmp_path_factory.mktemp("mixture")
    (parent / "config.json").write_text(json.dumps(CONFIG))
    succeed(apus, "synth", parent / "config.json", "--bits", 4, "--out", parent / "model")
    return parent / "model"


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "text"
    path.write_text(TEXT)
    return path


def report(apus, *words):
    return json.loads(succeed(apus, *words, "--json").stdout)


def scored(apus, model, text, *flags):
    return report(apus, "score", text, "--model", model, *flags)["logit_hash"]


@pytest.mark.parametrize(
    "name",
    [
        "gemma-moe",  # Hugging Face's stacks, with gate and up in one tensor.
        "qwen3.5-moe",
        "qwen3.5-moe-text",  # Tensors for each expert, in several shards.
        "qwen3-moe-alternate",  # Dense layers between the others.
        "mlx-gemma-moe-4-64",
        "mlx-qwen3.5-moe-4-64",
        "mlx-qwen3-moe",
    ],
)
def test_every_layout_streams_the_resident_logits(apus, text, tmp_path, name):
    model = rebuild(BY_NAME[name], tmp_path)
    resident = scored(apus, model, text)
    for step in (1, 37):
        assert scored(apus, model, text, *streaming(step)) == resident


def streaming(step):
    return ("--stream-experts", "--prefill-size", step)


def least_limit(apus, model, step):
    """In MiB: it leaves a server little more than the least cache."""
    return report(apus, "plan", "--model", model, *streaming(step))["peak_bytes"] // MIB + 2


@pytest.mark.parametrize("step", [1, 9, 256])
@pytest.mark.plain_only
def test_the_cache_size_changes_no_logit(apus, mixture, text, step):
    resident, least = scored(apus, mixture, text), least_limit(apus, mixture, step)
    for more in (0, 10, 60):
        assert (
            scored(apus, mixture, text, *streaming(step), "--mem-limit", least + more) == resident
        )


REQUEST = {"prompt": TEXT[:60], "max_tokens": 4, "temperature": 0, "logprobs": 2}


def complete(url):
    return post(url, "/v1/completions", REQUEST)["choices"]


def test_a_server_outlives_a_damaged_shard(apus, mixture, tmp_path):
    model = shutil.copytree(mixture, tmp_path / "model")
    [shard] = model.glob("*.safetensors")
    whole = shard.read_bytes()

    def rename_into_place(contents):
        (tmp_path / "draft").write_bytes(contents)
        (tmp_path / "draft").replace(shard)

    def assert_fails(cause):
        status, reply = send(url, "POST", "/v1/completions", REQUEST)
        assert status == 500
        assert shard.name in reply["error"]["message"] and cause in reply["error"]["message"]
        assert send(url, "GET", "/health")[0] == 200

    with serve(apus, mixture) as url:
        resident = complete(url)
    with serve(apus, model, *streaming(64), "--mem-limit", least_limit(apus, model, 64)) as url:
        assert complete(url) == resident
        for write in (shard.write_bytes, rename_into_place):
            os.truncate(shard, len(whole) // 2)
            assert_fails("was cut")
            write(whole)
            assert complete(url) == resident

        rename_into_place(whole[: -4 * MIB] + bytes(4 * MIB))
        assert_fails("replaced")
        rename_into_place(whole)
        assert complete(url) == resident
