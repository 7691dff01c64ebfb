"""An emulated card fails after so many kernels, at any point of loading or of a request."""

import pytest
from commands import attempt
from serving import start_server
from wire import health, refusal, send

FAIL_AFTER = "APUS_EMULATED_FAIL_AFTER"
CAUSE = "the GPU (cuda:0, Emulated RTX 3090) failed: unspecified launch failure"
ON_GPU = ("--device", "cuda", "--ctx-size", 1024)


@pytest.mark.parametrize("launches", [0, 7, 30, 75, 200])
@pytest.mark.parametrize("split", [(), ("--gpu-layers", 1)], ids=["whole", "split"])
def test_a_command_names_the_failure(build, byte_model, monkeypatch, launches, split):
    monkeypatch.setenv(FAIL_AFTER, str(launches))
    flags = ("--model", byte_model, "--prompt-tokens", 10, "--decode-tokens", 100, *ON_GPU, *split)
    result = attempt(build / "apus_emulated", "bench", *flags)
    assert result.returncode == 1, result.stderr
    last = result.stderr.splitlines()[-1]
    assert last.startswith("apus: ") and last.endswith(CAUSE)


def test_a_server_reports_it_from_then_on(build, byte_model, monkeypatch):
    monkeypatch.setenv(FAIL_AFTER, "400")
    with start_server(build / "apus_emulated", byte_model, *ON_GPU) as server:
        assert health(server.url)["status"] == "ok"
        request = {"prompt": "a", "max_tokens": 500, "ignore_eos": True}
        errors = [refusal(server.url, "/v1/completions", request, 503) for _ in range(2)]
        status, report = send(server.url, "GET", "/health")
        assert (status, report["status"]) == (503, "error")
        for error in (*errors, report["error"]):
            assert error["code"] == "device_failed" and CAUSE in error["message"]
        assert CAUSE in server.log()
