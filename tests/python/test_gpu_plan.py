"""Plans for cards that are not there: what goes where, and what a refusal says."""

import pytest
from commands import assert_refused, attempt, succeed
from test_plan import MIB, VAST, config_in, plan, write_config

LAYERS = 32
DENSE = {
    "model_type": "qwen3",
    "hidden_size": 4096,
    "intermediate_size": 16384,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "vocab_size": 131072,
    "max_position_embeddings": 131072,
}
MIXTURE = DENSE | {
    "model_type": "qwen3_moe",
    "num_experts": 64,
    "num_experts_per_tok": 4,
    "moe_intermediate_size": 1024,
}
# At 4 bits in groups of 64, a weight takes 4.5 bits.
MLP = 3 * 4096 * 16384 * 9 // 16
BANK = 64 * 3 * 4096 * 1024 * 9 // 16
EMBEDDING = 131072 * 4096 * 9 // 16
KV_A_TOKEN_AND_LAYER = 2 * 4 * 128 * 2


@pytest.fixture
def planner(apus, tmp_path):
    def plan_for(config, limit, *flags):
        path = write_config(tmp_path, config)
        flags = ("--bits", 4, "--threads", 1, "--gpu-mem-limit", limit, *VAST, *flags)
        report = plan(apus, path, *flags)
        if "gpu" in report and report["strategy"] != "too_large":
            gpu = report["gpu"]
            parts = ("weight_bytes", "state_bytes", "scratch_bytes", "driver_bytes")
            assert sum(gpu[part] for part in parts) == gpu["peak_bytes"] <= limit * MIB
            assert report["peak_bytes"] <= report["limit_bytes"]
            assert report["decode_tokens_per_second"] > 0
        return report

    return plan_for


def test_a_large_card_takes_everything(planner):
    report = planner(DENSE, 40000)
    gpu = report["gpu"]
    assert (gpu["layers"], gpu["cpu_layers"], gpu["host_mlps"]) == (LAYERS, 0, 0)
    assert (report["context"], report["prefill_size"]) == (131072, 4096)
    assert gpu["weight_bytes"] == report["weight_bytes"] and report["resident_weight_bytes"] == 0
    assert gpu["state_bytes"] == 131072 * LAYERS * KV_A_TOKEN_AND_LAYER


def test_context_gives_way_before_weights(planner):
    report = planner(DENSE, 6100)
    assert report["gpu"]["host_embedding"] and report["gpu"]["host_mlps"] == 0
    assert report["resident_weight_bytes"] == EMBEDDING
    assert 16384 <= report["context"] < 65536


@pytest.mark.parametrize(
    ("config", "limit", "key", "size"),
    [(DENSE, 4000, "host_mlps", MLP), (MIXTURE, 9000, "host_expert_layers", BANK)],
    ids=["dense", "mixture"],
)
@pytest.mark.plain_only
def test_a_small_card_holds_all_that_it_can(planner, config, limit, key, size):
    report = planner(config, limit, "--ctx-size", 8192)
    gpu = report["gpu"]
    assert gpu["layers"] == LAYERS and 0 < gpu[key] < LAYERS
    assert report["resident_weight_bytes"] == EMBEDDING + gpu[key] * size
    assert gpu["limit_bytes"] - gpu["peak_bytes"] < size + 2 * MIB
    smaller_steps = planner(config, limit, "--ctx-size", 8192, "--prefill-size", 16)
    repeated = planner(config, 40000, "--gpu-layers", LAYERS, "--gpu-spill", gpu[key])
    assert smaller_steps["gpu"]["placement"] == repeated["gpu"]["placement"] == gpu["placement"]


def test_experts_that_fit_neither_memory_are_streamed(planner):
    resident = planner(MIXTURE, 9000)
    streamed = planner(MIXTURE, 9000, "--mem-limit", 2000)
    assert (resident["strategy"], streamed["strategy"]) == ("resident", "streamed")
    assert streamed["resident_weight_bytes"] == EMBEDDING
    assert streamed["gpu"]["placement"] == resident["gpu"]["placement"]


def test_layers_as_asked(planner):
    report = planner(DENSE, 40000, "--gpu-layers", 23, "--ctx-size", 8192)
    assert (report["gpu"]["layers"], report["gpu"]["cpu_layers"]) == (23, 9)
    assert report["state_bytes"] == pytest.approx(8192 * 9 * KV_A_TOKEN_AND_LAYER, rel=0.01)
    # A slab wastes up to a 25th, and the last, of at most 32 MiB, is partly empty.
    on_card = 8192 * 23 * KV_A_TOKEN_AND_LAYER
    assert on_card <= report["gpu"]["state_bytes"] <= on_card * 25 / 24 + 32 * MIB
    assert planner(DENSE, 40000, "--gpu-layers", 999)["gpu"]["layers"] == LAYERS
    assert "gpu" not in planner(DENSE, 40000, "--gpu-layers", 0)


def test_a_tied_embedding_has_one_copy(planner):
    tied = DENSE | {"tie_word_embeddings": True}
    whole, split = planner(tied, 40000), planner(tied, 40000, "--gpu-layers", 1)
    assert split["weight_bytes"] == pytest.approx(whole["weight_bytes"], abs=EMBEDDING / 100)


def test_a_tiny_card_takes_fewer_layers_and_then_none(planner):
    assert 0 < planner(DENSE, 1600)["gpu"]["layers"] < LAYERS
    report = planner(DENSE, 600)
    assert "gpu" not in report and report["strategy"] == "resident"


@pytest.mark.parametrize(
    ("limit", "flags", "advice"),
    [
        (600, ("--device", "cuda"), "raise --gpu-mem-limit"),
        (1200, ("--gpu-layers", 30), "lower --gpu-layers"),
        (4000, ("--gpu-layers", 32, "--ctx-size", 100000), "lower --ctx-size"),
        (4000, ("--gpu-spill", 1), "raise --gpu-spill"),
        (4000, ("--mem-limit", 1000), "raise --mem-limit"),
    ],
)
def test_a_refusal_names_what_would_help(planner, limit, flags, advice):
    report = planner(DENSE, limit, *flags)
    assert report["strategy"] == "too_large" and advice in report["refusal"]


def test_the_text_has_both_memories(apus, tmp_path):
    flags = ("--bits", 4, "--gpu-mem-limit", 4000, *VAST)
    text = succeed(apus, "plan", "--model", write_config(tmp_path, DENSE), *flags).stdout
    assert "MLPs left on the host, to fit its 4000 MiB" in text
    assert text.index("On the GPU") < text.index("4000.0 MiB") < text.index("In RAM")


def test_without_a_card(apus, byte_model):
    bench = ("bench", "--model", byte_model, "--prompt-tokens", 2, "--decode-tokens", 1)
    log = succeed(apus, *bench, "--gpu-layers", 1, "--mem-limit", 100).stderr
    assert "device: the CPU, because " in log and "--gpu flags are ignored" in log
    assert_refused(attempt(apus, *bench, "--device", "cuda"), "NVIDIA", "--device cpu")
    absent = attempt(apus, "plan", "--model", byte_model, "--device", "cuda")
    assert_refused(absent, "NVIDIA", "--gpu-mem-limit")
    for device in ("gpu", "cuda:", "cuda:-1", "cuda:0x", "cuda:99999999999999999999"):
        assert_refused(attempt(apus, *bench, "--device", device), "cuda:N", device)
    for flag, value in (("--gpu-layers", "all"), ("--gpu-spill", -1), ("--gpu-kernels", "fast")):
        result = attempt(apus, *bench, flag, value)
        assert result.returncode != 0 and flag in result.stderr and "auto" in result.stderr


@pytest.mark.parametrize("name", ["gemma-4-26b-a4b-it", "qwen3.6-35b-a3b", "qwen3.8-27b"])
@pytest.mark.plain_only
def test_published_models_fill_a_small_card(apus, configs, name):
    report = plan(apus, config_in(configs / name), "--bits", 4, "--gpu-mem-limit", 11000, *VAST)
    assert report["gpu"]["cpu_layers"] == 0 and report["context"] >= 16384
    assert 10800 * MIB < report["gpu"]["peak_bytes"] <= 11000 * MIB
