"""Models split between the CPU and a GPU, against float32 transformers; and choosing a card."""

import json
import re

import pytest
from commands import assert_refused, attempt, succeed
from mock_hub import MODEL, MockHub
from serving import start_server
from test_plan import MIB, fill_context, plan
from test_tiny_models import errors_of
from tiny_cases import BY_NAME
from tiny_models import rebuild, suited_to
from wire import post

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")
SHORT = ("--prompt-tokens", 20, "--decode-tokens", 2, "--repeat", 1, "--mem-limit", 600)
ONE_TOKEN = ("--raw", "--max-tokens", 1, "a")


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("llama-biased", ("--gpu-layers", 1, "--gpu-spill", 1)),
        ("mlx-gemma-moe", ("--gpu-layers", 3, "--gpu-spill", 2)),
        ("gemma-e2b", ("--gpu-layers", 1, "--gpu-spill", 1)),
        ("qwen3.5-moe-text", ("--gpu-layers", 2, "--gpu-spill", 1, "--stream-experts")),
        ("mlx-qwen3-moe", ("--gpu-spill", 99)),
    ],
)
@pytest.mark.plain_only
def test_splits_against_the_oracle(gpu_apus, name, flags, tmp_path):
    """The weights are float32, for which the GPU rounds no activation."""
    case = suited_to(gpu_apus, BY_NAME[name])
    errors = errors_of(gpu_apus, case, tmp_path, "--device", "cuda", *flags)
    assert abs(errors).max() <= 1e-4


def bench(apus, model, *flags):
    result = succeed(apus, "bench", "--model", model, "--json", *SHORT, *flags)
    return json.loads(result.stdout), result.stderr


@pytest.mark.plain_only
def test_bench_reports_the_card_and_the_log_repeats_it(gpu_apus, byte_model):
    flags = ("--gpu-mem-limit", 1000, "--streams", 3)
    report, log = bench(gpu_apus, byte_model, *flags, "--gpu-layers", 1)
    gpu = report["gpu"]
    assert "device: the GPU for 1 of 2 layers, as asked" in log
    assert 0 < gpu["peak_bytes"] <= gpu["planned_peak_bytes"] <= gpu["limit_bytes"] == 1000 << 20
    assert report["decode"]["host_bytes_per_second"] > 0
    repeat = re.search(r"to repeat this placement: (.*)", log)[1].split()
    again, _ = bench(gpu_apus, byte_model, *flags, *repeat, "--prefill-size", 7)
    assert again["logit_hash"] == report["logit_hash"]
    assert again["gpu"]["placement"] == gpu["placement"]
    whole, log = bench(gpu_apus, byte_model, *flags)
    assert "device: the GPU, because the whole model fits its 1000 MiB" in log
    assert whole["gpu"]["layers"] == 2 and whole["gpu"]["placement"] != gpu["placement"]


def test_two_scored_models_share_the_limit(gpu_apus, byte_model, tmp_path):
    (tmp_path / "text").write_text("Swifts sleep on the wing.")
    words = ("score", tmp_path / "text", "--model", byte_model, "--against", byte_model)
    log = succeed(gpu_apus, *words, "--gpu-mem-limit", 2000).stderr
    sizes = re.findall(r"GPU memory: .* the peak is (\d+) MiB, and the limit (\d+) MiB", log)
    (first_peak, _), (_, second_limit) = sizes
    assert int(first_peak) + int(second_limit) == 2000


def test_layers_that_share_state_stay_together(gpu_apus, tmp_path):
    model = rebuild(BY_NAME["gemma-e4b"], tmp_path)
    result = succeed(gpu_apus, "plan", "--model", model, "--json", "--gpu-layers", 1)
    # Of five layers the last two borrow, from the second and the third.
    assert json.loads(result.stdout)["gpu"]["layers"] == 4
    assert "the last 4 layers share state" in result.stderr


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        ({"APUS_EMULATED_CARDS": "none"}, "no NVIDIA card or driver"),
        ({"APUS_EMULATED_CARDS": "turing"}, "compute capability 7.5"),
        ({"APUS_EMULATED_FREE_MIB": "200"}, "close other programs"),
    ],
)
def test_a_card_that_cannot_be_used(build, byte_model, monkeypatch, machine, cause):
    for variable, value in machine.items():
        monkeypatch.setenv(variable, value)
    run = (build / "apus_emulated", "run", "--model", byte_model, *ONE_TOKEN)
    assert re.search(f"device: the CPU, because .*{cause}", succeed(*run).stderr)
    assert_refused(attempt(*run, "--device", "cuda"), cause, "--device cpu")


@pytest.mark.plain_only
@pytest.mark.parametrize(
    "machine", [("APUS_EMULATED_CARDS", "turing"), ("APUS_EMULATED_FREE_MIB", "200")]
)
def test_the_plan_counts_a_driver_whose_card_is_not_used(build, byte_model, monkeypatch, machine):
    monkeypatch.setenv(*machine)
    monkeypatch.setenv("APUS_EMULATED_DRIVER_MIB", "100")
    apus = build / "apus_emulated"
    flags = ("--ctx-size", 1024, "--threads", 1, "--mem-limit", 140)
    peak = plan(apus, byte_model, *flags)["peak_bytes"]
    with start_server(apus, byte_model, *flags) as server:
        assert 0.9 * peak <= fill_context(server, 1024) <= peak
        for first in range(100):
            post(server.url, "/v1/completions", {"prompt": [first] * 1000, "max_tokens": 1})
        assert server.memory("VmHWM") <= 140 * MIB
    refusal = attempt(apus, "run", "--model", byte_model, "--mem-limit", 64, *ONE_TOKEN)
    assert_refused(refusal, "--device cpu")


@pytest.mark.plain_only
def test_a_download_does_not_count_the_driver_twice(build, byte_model, tmp_path):
    """It loads the driver early, to see whether the model will fit."""
    hub = MockHub()
    hub.publish({path.name: path.read_bytes() for path in byte_model.iterdir()})
    machine = {"APUS_EMULATED_CARDS": "turing", "APUS_EMULATED_DRIVER_MIB": "100"}
    environment = machine | {"HOME": str(tmp_path), "HF_ENDPOINT": hub.main.url}
    flags = ("--model", MODEL, "--mem-limit", 140, *ONE_TOKEN)
    try:
        result = attempt(build / "apus_emulated", "run", *flags, env=environment)
    finally:
        hub.close()
    assert result.returncode == 0, result.stderr


def test_a_hopper_without_its_own_code(build, byte_model, monkeypatch):
    monkeypatch.setenv("APUS_EMULATED_CARDS", "plain-hopper")
    flags = ("--device", "cuda", "--raw", "--max-tokens", 1, "a" * 200)
    succeed(build / "apus_emulated", "run", "--model", byte_model, *flags)


def test_choosing_among_cards(build, byte_model, monkeypatch):
    monkeypatch.setenv("APUS_EMULATED_CARDS", "turing,ampere,hopper")
    run = (build / "apus_emulated", "run", "--model", byte_model, *ONE_TOKEN)
    assert "cuda:2, Emulated H100\n" in succeed(*run).stderr
    assert "H100, general kernels" in succeed(*run, "--gpu-kernels", "general").stderr
    log = succeed(*run, "--device", "cuda:1", "--gpu-mem-limit", 30000).stderr
    assert "cuda:1, Emulated RTX 3090" in log and "only 24576 MiB are free" in log
    assert_refused(attempt(*run, "--device", "cuda:3"), "the last card is cuda:2")
    assert_refused(attempt(*run, "--isa", "bogus"), "bogus")
