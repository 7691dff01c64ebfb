"""A server whose models are on a GPU: what it reports, and unloading them."""

import json
import os
import re

import pytest
from commands import succeed
from serving import TINY_CONFIG, start_server
from wire import health, metrics, post

COMPLETE = "/v1/completions"
BODY = {"prompt": "Once", "max_tokens": 2, "temperature": 0, "logprobs": 1}
FLAGS = ("--device", "cuda", "--ctx-size", 128, "--threads", 1, "--gpu-mem-limit", 2000)


@pytest.mark.parametrize(
    ("split", "strategy", "layers"),
    [
        ((), "full_gpu", (2, 0)),
        (("--gpu-layers", 1), "layer_partitioned", (1, 1)),
        (("--gpu-spill", 1), "layer_partitioned", (2, 0)),
    ],
)
def test_the_split_is_reported_and_survives_unloading(
    gpu_apus, byte_model, split, strategy, layers
):
    flags = (*FLAGS, *split)
    plan = json.loads(succeed(gpu_apus, "plan", "--model", byte_model, "--json", *flags).stdout)
    with start_server(gpu_apus, byte_model, *flags, "--idle-unload", 0.2) as server:
        ready = json.loads(server.wait_for_log(r'\{"event":"ready".*')[0])["partition"]
        assert (ready["strategy"], ready["gpu_layers"], ready["cpu_layers"]) == (strategy, *layers)
        required = (plan["peak_bytes"] + plan["gpu"]["peak_bytes"]) / 1e9
        assert ready["total_required_gb"] == pytest.approx(required, abs=0.06)
        first = post(server.url, COMPLETE, BODY)["choices"]
        server.wait_for_log(r"because it is idle\n\Z")
        assert metrics(server.url)["apus_gpu_memory_bytes"] == 0
        assert post(server.url, COMPLETE, BODY)["choices"] == first
        assert len(set(re.findall("to repeat this placement.*", server.log()))) == 1


def test_a_card_holds_one_model_at_a_time(gpu_apus, apus, tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps(TINY_CONFIG))
    (tmp_path / "org").mkdir()
    for seed, name in enumerate(["org/a", "org/b"]):
        succeed(apus, "synth", config, "--seed", seed, "--out", tmp_path / name)
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path)}
    with start_server(gpu_apus, None, *FLAGS, env=environment) as server:
        replies = []
        for name in ["org/a", "org/b", "org/a"]:
            replies.append(post(server.url, COMPLETE, BODY | {"model": name})["choices"])
            report = health(server.url)
            assert (report["loaded"], report["partition"]["cpu_layers"]) == ([name], 0)
            assert report["memory"]["gpu_architecture"] != "none"
            assert 0 < metrics(server.url)["apus_gpu_memory_bytes"] <= 2000 << 20
        assert replies[0] == replies[2] != replies[1]
