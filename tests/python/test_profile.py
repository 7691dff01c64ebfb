"""`apus bench --profile`."""

import json

import pytest
from commands import succeed
from tiny_cases import BY_NAME
from tiny_models import rebuild, suited_to

pytestmark = pytest.mark.plain_only
PROMPT, DECODED = 20, 2
SHORT = ("--prompt-tokens", PROMPT, "--decode-tokens", DECODED, "--repeat", 1, "--mem-limit", 600)


def bench(apus, model, *flags):
    return json.loads(succeed(apus, "bench", "--model", model, "--json", *SHORT, *flags).stdout)


def test_the_operations_share_the_time_and_the_arithmetic_follows_the_config(apus, tmp_path):
    model = rebuild(BY_NAME["llama-biased"], tmp_path)
    config = json.loads((model / "config.json").read_text())
    report = bench(apus, model, "--profile")
    operations = report["decode"]["profile"]
    whole = operations.pop("seconds")
    assert set(operations) - {"rows"} == {"projections", "mlp", "attention", "kv_writes", "head"}
    assert 0 < sum(operation["seconds"] for operation in operations.values()) <= whole

    def multiply_adds(name):
        rate = report["limits"]["float_ops_per_second"]
        return operations[name]["compute_seconds"] * rate / 2 / DECODED

    width, layers = config["hidden_size"], config["num_hidden_layers"]
    assert multiply_adds("head") == pytest.approx(width * config["vocab_size"])
    assert multiply_adds("mlp") == pytest.approx(3 * layers * width * config["intermediate_size"])


def test_the_table_names_each_operation(apus, tmp_path):
    model = rebuild(BY_NAME["qwen3.5-moe-text"], tmp_path)
    table = succeed(apus, "bench", "--model", model, *SHORT, "--profile").stdout
    for name in ("experts", "routing", "delta_rule", "the rest"):
        assert table.count(f"\n{name} ") == 2


def test_waiting_after_each_operation_changes_no_bit(gpu_apus, tmp_path):
    model = rebuild(suited_to(gpu_apus, BY_NAME["qwen3.5-moe-text"]), tmp_path)
    flags = ("--device", "cuda", "--gpu-spill", 1, "--gpu-mem-limit", 1000)
    plain, profiled = bench(gpu_apus, model, *flags), bench(gpu_apus, model, *flags, "--profile")
    assert profiled["logit_hash"] == plain["logit_hash"]
    assert "profile" not in plain["decode"] and "experts" in profiled["decode"]["profile"]
