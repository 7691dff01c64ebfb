"""Tiny random checkpoints of every family and format, against float32 transformers."""

import numpy as np
import pytest
from openai import OpenAI
from serving import serve
from tiny_cases import BY_NAME, CASES
from tiny_models import error_sizes, expected_logprobs, rebuild, record_of

# The client marks /v1/completions as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")


def logprobs_of(apus, case, folder, *flags, echo=True, max_tokens=1):
    with (
        serve(apus, rebuild(case, folder), "--kv-bits", 32, "--threads", 1, *flags) as url,
        OpenAI(base_url=f"{url}/v1", api_key="none") as client,
    ):
        reply = client.completions.create(
            model=case.name,
            prompt=case.prompt(),
            echo=echo,
            logprobs=0,
            max_tokens=max_tokens,
            temperature=0,
        )
    return reply.choices[0].logprobs.token_logprobs


def errors_of(apus, case, folder, *flags):
    logprobs = logprobs_of(apus, case, folder, *flags)[1 : case.tokens]
    return np.array(logprobs) - expected_logprobs(case)


@pytest.mark.parametrize("case", [c for c in CASES if not c.format], ids=lambda case: case.name)
def test_float_weights(apus, case, tmp_path):
    assert abs(errors_of(apus, case, tmp_path)).max() <= 1e-4


@pytest.mark.parametrize("name", ["gemma-moe", "gemma-e2b", "qwen3.5-moe"])
def test_other_ways_through_a_prompt_agree(apus, name, tmp_path):
    """The other tests read prompts in large steps, and ask for every row's logits."""
    case = BY_NAME[name]
    whole = logprobs_of(apus, case, tmp_path, max_tokens=4)
    assert len(whole) == case.tokens + 4
    assert logprobs_of(apus, case, tmp_path, "--prefill-size", 1, max_tokens=4) == whole
    reply = logprobs_of(apus, case, tmp_path, "--prefill-size", 50, echo=False, max_tokens=4)
    assert reply == whole[case.tokens :]


@pytest.mark.parametrize("name", ["gemma-moe-saved", "qwen3.5-moe-text", "mlx-qwen3-moe"])
def test_streamed_experts_in_every_layout(apus, name, tmp_path):
    assert abs(errors_of(apus, BY_NAME[name], tmp_path, "--stream-experts")).max() <= 1e-4


@pytest.mark.parametrize("case", [c for c in CASES if c.format], ids=lambda case: case.name)
def test_quantized_weights(apus, case, tmp_path):
    """Apus errs no more than the oracle does when it rounds activations to int8 in the same groups.

    A last-bit difference can flip a rounding, so the two errors are at worst independent samples
    of one distribution. Over 300 tokens their rms differs by some 6%, and the largest by more.
    Where a rounding can change a token's experts, a few such tokens make up most of the rms, and
    quantiles are the steadier measure.
    """
    errors = error_sizes(errors_of(apus, case, tmp_path))
    simulated = record_of(case)["int8_error"]
    bounds = {"rms": 1.2, "largest": 1.5}
    if "num_experts" in case.config:
        bounds = {"median": 1.25, "ninth_decile": 1.4, "largest": 2}
    for measure, factor in bounds.items():
        assert errors[measure] <= factor * simulated[measure], measure
