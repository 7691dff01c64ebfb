"""Whole models on a GPU, against float32 transformers. The emulator runs a few, and a card all."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from real_text import score_against_oracle
from serving import start_server
from tensor_files import Tensor
from tiny_cases import BY_NAME, CASES
from tiny_models import (
    error_sizes,
    expected_logprobs,
    rebuild,
    record_of,
    stored_weights,
    suited_to,
    write_checkpoint,
)
from wire import post

ROUNDED_DENSE = [
    c for c in CASES if (c.format or c.dtype != "F32") and "num_experts" not in c.config
]
ON_GPU = ("--device", "cuda", "--ctx-size", 2048, "--threads", 1)


def on_card(*values):
    return pytest.param("card", *values, marks=pytest.mark.card)


def echoed_logprobs(url, prompt, max_tokens=1):
    request = {"prompt": prompt, "echo": True, "logprobs": 0, "temperature": 0}
    reply = post(url, "/v1/completions", request | {"max_tokens": max_tokens})
    return reply["choices"][0]["logprobs"]["token_logprobs"][1:]


def logprobs_of(apus, model, prompt, *flags):
    with start_server(apus, model, *ON_GPU, *flags) as server:
        assert "device: the GPU, because the whole model fits" in server.log()
        return echoed_logprobs(server.url, prompt)[:-1]


def cases(emulated, all_cases):
    runs = [*(("emulated", name) for name in emulated), *(on_card(c.name) for c in all_cases)]
    return pytest.mark.parametrize(("gpu_apus", "name"), runs, indirect=["gpu_apus"])


def errors_of(apus, case, folder, kv_bits):
    logprobs = logprobs_of(apus, rebuild(case, folder), case.prompt(), "--kv-bits", kv_bits)
    return error_sizes(np.array(logprobs) - expected_logprobs(case))


@cases(["qwen3-moe", "mlx-gemma-moe-4-64", "mlx-qwen3.5-moe-4-64"], CASES)
@pytest.mark.plain_only
def test_tiny_models(gpu_apus, name, tmp_path):
    """F32 weights are multiplied in F32. With others, Apus errs no more than the oracle does when
    it rounds both operands to BF16, within the margins that test_tiny_models.py explains.
    """
    case = suited_to(gpu_apus, BY_NAME[name])
    simulated = record_of(case).get("bf16_error")
    errors = errors_of(gpu_apus, case, tmp_path, 32)
    if not simulated:
        assert errors["largest"] <= 1e-4
        return
    bounds = {"rms": 1.2, "largest": 1.5}
    if "num_experts" in case.config:
        bounds = {"median": 1.25, "ninth_decile": 1.4, "largest": 2}
    for measure, factor in bounds.items():
        assert errors[measure] <= factor * simulated[measure], measure


@cases(["mlx-qwen3-mixed", "mlx-gemma-e2b-4-32"], ROUNDED_DENSE)
@pytest.mark.plain_only
def test_16_bit_keys_and_values_add_little(gpu_apus, name, tmp_path):
    """F16 rounds eight times as finely as BF16. The oracle leaves that out, so it would choose
    other experts for some tokens, and only dense models can be compared.
    """
    case = BY_NAME[name]
    assert (
        errors_of(gpu_apus, case, tmp_path, 16)["rms"] <= 1.2 * record_of(case)["bf16_error"]["rms"]
    )


def test_huge_activations_change_nothing(gpu_apus, tmp_path):
    """Scaling by a power of two is exact, and the norms undo it, unless something overflows."""
    case, factor = BY_NAME["mlx-llama3-4-64"], 2.0**22
    config, tensors = record_of(case)["config"], stored_weights(case)
    for name, tensor in tensors.items():
        module, part = name.split(".")[-2:]
        if module in ("embed_tokens", "o_proj", "up_proj") and part != "weight":
            tensors[name] = Tensor.of(tensor.floats() * factor, tensor.dtype)
    config["rms_norm_eps"] *= factor**2
    models = rebuild(case, tmp_path / "plain"), write_checkpoint(tmp_path / "huge", config, tensors)
    plain, huge = (logprobs_of(gpu_apus, model, case.prompt()[:40]) for model in models)
    assert huge == plain


@pytest.mark.plain_only
def test_requests_get_the_same_bits_alone_and_together(gpu_apus, tmp_path):
    case = BY_NAME["mlx-qwen3.5-moe-4-64"]
    prompts = [case.prompt()[start : 3 * start] for start in (1, 5, 12, 40)]
    model = rebuild(case, tmp_path)
    with start_server(gpu_apus, model, *ON_GPU, "--gpu-kernels", "general") as server:
        alone = [echoed_logprobs(server.url, prompt, 6) for prompt in prompts]
    with (
        start_server(gpu_apus, model, *ON_GPU, "--prefill-size", 19) as server,
        ThreadPoolExecutor() as pool,
    ):
        together = list(pool.map(lambda prompt: echoed_logprobs(server.url, prompt, 6), prompts))
    assert together == alone


@pytest.mark.parametrize("gpu_apus", [on_card()], indirect=True)
def test_smollm2_at_4_bits_stays_near_float32(gpu_apus, smollm2, tmp_path):
    score = score_against_oracle(gpu_apus, smollm2, 4, tmp_path, "--device", "cuda")
    assert 0 < score["mean_kl"] <= 5e-4
