"""Tiny random checkpoints of every family and format, against float32 transformers."""

import numpy as np
import pytest
from openai import OpenAI
from serving import serve
from tensor_files import read_file
from tiny_models import CASES, LOGPROBS, rebuild, record_of

# The client marks /v1/completions as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")


def errors_of(apus, case, folder):
    prompt = case.prompt()
    with (
        serve(apus, rebuild(case, folder), "--kv-bits", 32, "--threads", 1) as url,
        OpenAI(base_url=f"{url}/v1", api_key="none") as client,
    ):
        reply = client.completions.create(
            model=case.name, prompt=prompt, echo=True, logprobs=0, max_tokens=1
        )
    logprobs = reply.choices[0].logprobs.token_logprobs[1 : len(prompt)]
    return np.array(logprobs) - read_file(LOGPROBS)[case.name].stored


@pytest.mark.parametrize("case", [c for c in CASES if not c.format], ids=lambda case: case.name)
def test_float_weights(apus, case, tmp_path):
    assert abs(errors_of(apus, case, tmp_path)).max() <= 1e-4


@pytest.mark.parametrize("case", [c for c in CASES if c.format], ids=lambda case: case.name)
def test_quantized_weights(apus, case, tmp_path):
    """Apus errs no more than the oracle does when it rounds activations to int8 in the same groups.

    A last-bit difference can flip a rounding, so the two errors are at worst independent samples
    of one distribution. Over 300 tokens their rms differs by some 6%, and the largest by more.
    """
    errors = errors_of(apus, case, tmp_path)
    simulated = record_of(case)["int8_error"]
    assert np.sqrt(np.mean(errors**2)) <= 1.2 * simulated["rms"]
    assert abs(errors).max() <= 1.5 * simulated["largest"]
