"""The memory plan: its arithmetic, its choices, and whether a server keeps to it."""

import json
import re

import pytest
from commands import assert_refused, attempt, succeed
from mock_hub import MODEL, MockHub
from serving import TINY_CONFIG, start_server
from wire import health, metrics, post, send

MIB, GB = 1 << 20, 10**9
VAST = ("--mem-limit", 1 << 20)

# 2 x 4 x 2 x 64 x 2 bytes: a token takes 2 KiB. At 4 bits the experts take 108 MiB.
EXPERTS = TINY_CONFIG | {
    "model_type": "qwen3_moe",
    "hidden_size": 512,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "num_experts": 64,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 512,
}
# Wide keys and a large vocabulary: much memory for little arithmetic.
MID_SIZE = TINY_CONFIG | {
    "hidden_size": 1024,
    "intermediate_size": 1024,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 8,
    "vocab_size": 65536,
}


def plan(apus, model, *flags):
    return json.loads(succeed(apus, "plan", "--model", model, "--json", *flags).stdout)


def write_config(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return folder / "config.json"


def synthesize(apus, folder, config, bits):
    succeed(apus, "synth", write_config(folder, config), "--bits", bits, "--out", folder / "model")
    return folder / "model"


@pytest.fixture(scope="module")
def experts(apus, tmp_path_factory):
    return synthesize(apus, tmp_path_factory.mktemp("experts"), EXPERTS, 4)


def config_in(folder):
    return next(folder.glob("config*.json"))


def test_every_published_config_plans(apus, configs):
    for folder in sorted(path for path in configs.iterdir() if path.is_dir()):
        # Nothing is timed for a plan that does not fit, which keeps this quick.
        words = ("plan", "--model", config_in(folder), "--mem-limit", 100, "--json")
        if "assistant" in folder.name:
            assert_refused(attempt(apus, *words), "gemma4_assistant")
            continue
        report = json.loads(succeed(apus, *words).stdout)
        assert report["strategy"] == "too_large" and "raise --mem-limit" in report["refusal"]
        assert report["peak_bytes"] > report["resident_weight_bytes"] + report["state_bytes"] > 0


@pytest.mark.parametrize(
    ("name", "kinds", "most"),
    [
        (
            "gemma-4-26b-a4b-it",
            {
                "full_attention": (5, 2 * 2 * 512 * 65536 * 2),
                "sliding_window": (25, 2 * 8 * 256 * 1024 * 2),
            },
            1.65 * GB,
        ),
        (
            "qwen3.8-27b",
            {
                "full_attention": (16, 2 * 4 * 256 * 65536 * 2),
                "recurrent": (48, 48 * 128 * 128 * 4 + 3 * 10240 * 2),
            },
            4.55 * GB,
        ),
    ],
)
def test_state_is_counted_by_kind_of_layer(apus, configs, name, kinds, most):
    report = plan(apus, configs / name, "--ctx-size", 65536, *VAST)
    assert report["strategy"] == "resident"
    for kind, state in report["state"].items():
        layers, size = kinds.get(kind, (0, 0))
        assert state["layers"] == layers and state["bytes"] >= layers * size
    assert (
        sum(state["bytes"] for state in report["state"].values()) == report["state_bytes"] <= most
    )


@pytest.mark.parametrize(
    ("name", "flags", "most"),
    [
        ("gemma-4-26b-a4b-it-4bit", ("--ctx-size", 81920, *VAST), 17 * GB),
        ("qwen3.6-35b-a3b-4bit", ("--ctx-size", 41984, "--stream-experts"), 5 * GB),
        ("gemma-4-26b-a4b-it", ("--ctx-size", 9728, "--stream-experts", "--bits", 8), 5 * GB),
        ("gemma-4-26b-a4b-it-4bit", ("--mem-limit", 3072), 3072 * MIB),
        ("qwen3.6-35b-a3b-4bit", ("--mem-limit", 3072), 3072 * MIB),
    ],
)
@pytest.mark.plain_only
def test_large_models_plan_into_little_memory(apus, configs, name, flags, most):
    report = plan(apus, config_in(configs / name), *flags, "--no-vision")
    if report["limit_bytes"] < most:
        pytest.skip("this machine has too little free memory")
    assert report["strategy"] == ("resident" if most > 5 * GB else "streamed")
    assert report["peak_bytes"] <= most


def test_a_config_plans_like_its_checkpoint(apus, experts, tmp_path):
    flags = ("--ctx-size", 1000, "--mem-limit", 200)
    whole = plan(apus, experts, *flags)
    stored = sum(path.stat().st_size for path in experts.glob("*.safetensors"))
    assert whole["weight_bytes"] == pytest.approx(stored, rel=0.01)
    assert whole["state_bytes"] == pytest.approx(1024 * 2048, rel=0.05)
    assert whole["decode_tokens_per_second"] > 0 and whole["prefill_tokens_per_second"] > 0
    write_config(tmp_path, EXPERTS)
    info = succeed(apus, "--model", experts / "config.json", "--info", "--json", *flags)
    for bare in (json.loads(info.stdout), plan(apus, tmp_path, "--bits", 4, *flags)):
        for key in ("weight_bytes", "state_bytes", "scratch_bytes", "limit_bytes", "strategy"):
            assert bare[key] == whole[key]
        assert bare["peak_bytes"] == pytest.approx(whole["peak_bytes"], rel=0.01)


def test_context_comes_first_then_speed_then_more_context(apus, experts):
    def choice(limit):
        report = plan(apus, experts, "--mem-limit", limit, "--threads", 1)
        assert report["peak_bytes"] <= report["limit_bytes"] == limit * MIB
        return report["strategy"], report["context"], report["prefill_size"]

    # 65,536 tokens take 128 MiB, and the experts 108.
    strategy, context, _ = choice(140)
    assert strategy == "streamed" and 32768 < context < 65536
    strategy, context, prefill_size = choice(250)
    assert (strategy, context) == ("streamed", 65536) and prefill_size > 512
    strategy, context, prefill_size = choice(350)
    assert (strategy, prefill_size) == ("resident", 512) and 65536 < context < 131072
    assert choice(500) == ("resident", 131072, 512)


def test_the_refusal_gives_numbers_that_work(apus, byte_model):
    flags = ("--model", byte_model, "--ctx-size", 100000, "--mem-limit", 40)
    result = attempt(apus, "serve", "--port", 0, *flags)
    assert_refused(result, "a context of 100000 tokens", "40 MiB limit")
    tokens, limit = map(int, re.search(r"for (\d+) tokens.* to (\d+)", result.stderr).groups())
    assert "It does not fit" in succeed(apus, "plan", *flags).stdout
    fitting = plan(apus, byte_model, *flags, "--ctx-size", tokens)
    assert (fitting["strategy"], fitting["largest_context"]) == ("resident", tokens)
    assert plan(apus, byte_model, *flags, "--ctx-size", tokens + 64)["strategy"] == "too_large"
    assert plan(apus, byte_model, *flags, "--mem-limit", limit)["strategy"] == "resident"


def test_a_dense_model_and_a_short_context_warn(apus, byte_model):
    result = succeed(apus, "plan", "--model", byte_model, "--stream-experts", "--mem-limit", 24)
    assert "--stream-experts is ignored" in result.stderr
    assert "memory limits the context" in result.stderr
    assert re.search(r"strategy +resident", result.stdout)


def test_what_cannot_fit_is_not_downloaded(apus, byte_model, tmp_path):
    hub = MockHub()
    files = {path.name: path.read_bytes() for path in byte_model.iterdir()}
    hub.publish(files | {"config.json": json.dumps(MID_SIZE).encode()})
    environment = {"HOME": str(tmp_path), "HF_ENDPOINT": hub.main.url, "CUDA_VISIBLE_DEVICES": ""}
    try:
        for command in (("serve", "--port", 0), ("bench",)):
            result = attempt(apus, *command, "--model", MODEL, "--mem-limit", 200, env=environment)
            assert_refused(result, "the weights take 313 MiB", "200 MiB", "raise --mem-limit")
        result = attempt(apus, "plan", "--model", MODEL, "--json", *VAST, env=environment)
        assert json.loads(result.stdout)["strategy"] == "resident"
        assert hub.downloads() == ["config.json"]
    finally:
        hub.close()


def fill_context(server, context):
    """Returns the process's peak of resident memory."""
    body = {"prompt": [ord("a") + i % 26 for i in range(context - 2)], "ignore_eos": True}
    assert post(server.url, "/v1/completions", body)["usage"]["total_tokens"] == context
    return server.memory("VmHWM")


@pytest.mark.parametrize("limit", [19, 21])
@pytest.mark.plain_only
def test_the_chosen_context_can_be_filled(apus, byte_model, limit):
    flags = ("--mem-limit", limit, "--threads", 2)
    context = plan(apus, byte_model, *flags)["context"]
    with start_server(apus, byte_model, *flags) as server:
        assert f"a context of {context} tokens" in server.log()
        fill_context(server, context)
        post(server.url, "/v1/completions", {"prompt": "a" * (context - 2)})


@pytest.mark.plain_only
def test_one_request_at_full_context_peaks_just_under_the_plan(apus, tmp_path):
    model = synthesize(apus, tmp_path, MID_SIZE, 16)
    flags = ("--ctx-size", 1024, "--threads", 2)
    peak = plan(apus, model, *flags)["peak_bytes"]
    with start_server(apus, model, *flags) as server:
        assert 0.95 * peak <= fill_context(server, 1024) <= peak


@pytest.mark.plain_only
def test_the_cache_passes_the_peak_only_as_stated(apus, byte_model):
    flags = ("--ctx-size", 1024, "--threads", 1, "--mem-limit", 32)
    peak = plan(apus, byte_model, *flags)["peak_bytes"]
    report = succeed(apus, "plan", "--model", byte_model, *flags).stdout
    assert re.search(r"limit +32.0 MiB .*the prompt cache may fill", report)
    with start_server(apus, byte_model, *flags) as server:
        assert "the prompt cache may fill the limit of 32 MiB" in server.log()
        for first in range(50):
            post(server.url, "/v1/completions", {"prompt": [first] * 1000, "max_tokens": 1})
        assert peak < metrics(server.url)["swiftlm_memory_peak_bytes"] <= 32 * MIB
        assert server.memory("VmHWM") <= 32 * MIB


@pytest.mark.plain_only
def test_a_streaming_server_keeps_to_its_plan(apus, experts):
    flags = ("--ctx-size", 1024, "--threads", 2, "--mem-limit", 100)
    report = plan(apus, experts, *flags)
    with start_server(apus, experts, *flags) as server:
        assert "experts streamed from disk" in server.log()
        assert fill_context(server, 1024) <= report["peak_bytes"] <= 100 * MIB
        stats = send(server.url, "GET", "/health")[1]["experts"]
        assert stats["misses"] > 0 and stats["bytes_read"] > 0
        assert health(server.url)["partition"]["strategy"] == "ssd_streaming"
        samples = metrics(server.url)
        assert samples["swiftlm_ssd_bytes_read_total"] == stats["bytes_read"]
        assert samples["swiftlm_ssd_chunks_total"] == stats["misses"]
        assert samples["swiftlm_ssd_throughput_mbps"] > 0 < samples["swiftlm_ssd_chunk_latency_ms"]


@pytest.mark.plain_only
def test_streaming_changes_no_logit(apus, experts):
    def bench(*flags):
        sizes = ("--prompt-tokens", 100, "--decode-tokens", 10, "--repeat", 1, "--ctx-size", 128)
        return json.loads(
            succeed(apus, "bench", "--model", experts, "--json", *sizes, *flags).stdout
        )

    resident = bench("--mem-limit", 180)
    assert "expert_hit_rate" not in resident["decode"]
    for flags in (("--mem-limit", 50), ("--mem-limit", 180, "--stream-experts")):
        streamed = bench(*flags)
        assert streamed["logit_hash"] == resident["logit_hash"]
        assert 0 <= streamed["decode"]["expert_hit_rate"] <= 1
    assert streamed["prefill"]["expert_bytes_read"] == 0  # The run to warm up read them.
