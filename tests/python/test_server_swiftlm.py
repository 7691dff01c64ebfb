"""What scripts and clients that were written for SwiftLM rely on."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from commands import attempt, succeed
from serving import PATIENCE, TINY_CONFIG, serve, start_server
from wire import HELLO, fetch, health, metrics, official_client, post, refusal

CHAT, COMPLETE = "/v1/chat/completions", "/v1/completions"
FLAGS = ["--threads", 1, "--ctx-size", 2048]
BODY = {"prompt": "Once", "messages": HELLO, "max_tokens": 12, "ignore_eos": True}
MEMORY = r" \| OS_RAM=\d+\.\dGB \| MEM_DEMAND=\d+\.\dGB \| GPU_MEM=\d+\.\dGB\n"
PARTITION = {
    "strategy": str,
    "overcommit_ratio": float,
    "model_weight_gb": float,
    "kv_cache_gb": float,
    "total_required_gb": float,
    "gpu_layers": int,
    "cpu_layers": int,
    "total_layers": int,
    "estimated_tok_s": float,
}


@pytest.fixture(scope="module")
def server(apus, byte_model):
    with start_server(apus, byte_model, *FLAGS) as started:
        yield started


def types_of(record):
    return {key: type(value) for key, value in record.items()}


def test_a_launcher_reads_ready_and_exiting(apus, byte_model):
    flags = (
        "--host 127.0.0.1 --port 0 --max-tokens 8 --ctx-size 512 --temp 0.6 --top-p 1 --top-k 50 "
        "--min-p 0 --repeat-penalty 1.1 --parallel 2 --prefill-size 64 --prompt-cache-entries 4 "
        "--thinking --no-vision --mem-limit 500 --calibrate --ssd-prefetch --no-token-echo "
        "--gpu-layers 0 --dflash --dflash-block-size 16"
    )
    command = [apus, "--model", byte_model, *flags.split()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            strategy, ready = process.stdout.readline(), json.loads(process.stdout.readline())
            report = health(f"http://127.0.0.1:{ready['port']}")
        finally:
            process.terminate()
        rest, log = process.communicate(timeout=PATIENCE)
    assert strategy.startswith("Memory strategy: FULL GPU (0.0GB model")
    assert list(ready) == ["event", "port", "model", "engine", "vision", "partition"]
    assert (ready["event"], ready["model"], ready["vision"]) == ("ready", str(byte_model), False)
    assert types_of(ready["partition"]) == PARTITION | {"system_ram_gb": float}
    assert all(ready["partition"][key] == report["partition"][key] for key in PARTITION)
    assert (process.returncode, json.loads(rest)) == (
        0,
        {"event": "exiting", "reason": "requested"},
    )
    for flag in ["--calibrate", "--ssd-prefetch", "--prompt-cache-entries", "--dflash"]:
        assert re.search(f"^{flag} has no effect: .+", log, re.MULTILINE)


def test_a_failure_to_start_gives_its_reason(apus, byte_model, tmp_path):
    broken = tmp_path / "broken.jinja"
    broken.write_text("{% if %}")
    for flags, reason in [
        (["--model", tmp_path], "model_load_failed"),
        (["--chat-template-file", broken], "model_load_failed"),
        (["--ctx-size", 100000, "--mem-limit", 40], "out_of_memory"),
        (["--cors", "nonsense"], "binary_error"),
    ]:
        result = attempt(apus, "--model", byte_model, "--port", 0, *flags)
        event = json.loads(result.stdout)
        assert (result.returncode, event["event"], event["reason"]) == (1, "exiting", reason)
        assert event["detail"] in result.stderr


@pytest.mark.parametrize("closes", [False, True], ids=["unread", "closed"])
def test_a_launcher_that_stops_reading_holds_nothing_up(apus, byte_model, closes):
    with start_server(apus, byte_model, *FLAGS, stdout=subprocess.PIPE, pipesize=4096) as started:
        if closes:
            started.process.stdout.close()
        assert len(post(started.url, COMPLETE, BODY | {"prompt": ["a"] * 64})["choices"]) == 64


def test_the_log_has_the_fragments_that_scripts_match(server):
    logged = len(server.log())
    post(server.url, COMPLETE, BODY | {"prompt": "fresh"})
    prefill = r"srv  slot update: id 0 \| prefill done \| n_tokens=5, t=\d+\.\d\ds, \d+\.\dt/s"
    done = r"srv  slot done: id 0 \| gen_tokens=12"
    assert re.search(prefill + MEMORY + done + MEMORY, server.log()[logged:])


def test_a_cache_hit_shows_in_the_usage_the_log_and_the_metrics(server):
    def usage(prompt, **fields):
        body = BODY | {"prompt": prompt, "stream_options": {"include_usage": True}} | fields
        last = fetch(server.url, "POST", COMPLETE, body)[1].split(b"data: ")[-2 if fields else -1]
        return json.loads(last)["usage"]

    history = "#" * 640
    assert usage(history)["prompt_tokens_details"] == {"cached_tokens": 0}
    before = metrics(server.url)["apus_cached_tokens_total"]
    for ending, fields in [("plain", {}), ("flows", {"stream": True})]:
        counts = usage(history + ending, **fields)
        assert counts["prompt_tokens"] == 645
        assert counts["prompt_tokens_details"] == {"cached_tokens": 640}
    assert (counts["timings"]["cache_n"], counts["timings"]["prompt_n"]) == (640, 5)
    assert server.log().count("Prompt cache HIT: 640/645 tokens reused\n") == 2
    after = metrics(server.url)
    assert after["apus_cached_tokens_total"] - before == 2 * 640
    assert 0 < after["swiftlm_memory_cache_bytes"] < after["swiftlm_memory_active_bytes"]


def test_health_agrees_with_the_plan_and_the_machine(apus, byte_model):
    flags = ("--ctx-size", 131072 * 8, "--mem-limit", 1000, "--threads", 1)
    plan = json.loads(succeed(apus, "plan", "--model", byte_model, "--json", *flags).stdout)
    with serve(apus, byte_model, *flags) as url:
        report = health(url)
    assert (report["status"], report["model"], report["vision"]) == ("ok", str(byte_model), False)
    memory, partition = report["memory"], report["partition"]
    assert types_of(partition) == PARTITION | {"ssd_stream": bool}
    assert (partition["strategy"], partition["ssd_stream"]) == ("full_gpu", False)
    assert partition["cpu_layers"] == partition["total_layers"] == TINY_CONFIG["num_hidden_layers"]
    assert partition["gpu_layers"] == memory["gpu_active_mb"] == 0 < partition["estimated_tok_s"]
    assert partition["kv_cache_gb"] == round(plan["state_bytes"] / 1e9, 1) > 0
    assert partition["total_required_gb"] == round(plan["peak_bytes"] / 1e9, 1)
    assert partition["overcommit_ratio"] == round(plan["peak_bytes"] / plan["limit_bytes"], 2)
    total = re.search(r"MemTotal:\s*(\d+)", Path("/proc/meminfo").read_text())[1]
    assert memory["total_system_mb"] == int(total) // 1024
    assert 0 == memory["cache_mb"] < memory["active_mb"] <= memory["peak_mb"] <= 1000
    assert memory["gpu_architecture"] == "none"


def test_health_and_metrics_count_replies(server):
    before = metrics(server.url)
    post(server.url, CHAT, BODY)
    fetch(server.url, "POST", COMPLETE, BODY | {"stream": True, "n": 2})
    refusal(server.url, CHAT, {})
    after = metrics(server.url)
    for name, growth in {
        "swiftlm_requests_total": 2,
        "swiftlm_tokens_generated_total": 36,
        "apus_requests_refused_total": 1,
        "apus_queue_seconds_count": 2,
        "apus_first_token_seconds_count": 2,
        "apus_decode_tokens_per_second_count": 2,
    }.items():
        assert after[name] - before[name] == growth, name
    assert after["swiftlm_uptime_seconds"] > before["swiftlm_uptime_seconds"]
    assert health(server.url)["stats"] == {
        "requests_total": after["swiftlm_requests_total"],
        "requests_active": 0,
        "requests_queued": 0,
        "tokens_generated": after["swiftlm_tokens_generated_total"],
        "prompt_tokens": after["apus_prompt_tokens_total"],
        "cached_tokens": after["apus_cached_tokens_total"],
        "avg_tokens_per_sec": pytest.approx(after["swiftlm_tokens_per_second"], abs=0.01),
        "media_encodes": 0,
        "draft_n": 0,
        "draft_n_accepted": 0,
    }


def test_metrics_are_in_prometheus_format(server):
    post(server.url, COMPLETE, BODY)
    response, body = fetch(server.url, "GET", "/metrics")
    assert response.headers["Content-Type"] == "text/plain; version=0.0.4; charset=utf-8"
    family = r"# HELP (\w+) .+\n# TYPE \1 (counter|gauge|histogram)\n((?:\1\S* [\d.]+\n)+)"
    assert not re.sub(family, "", body.decode())
    families = {name: (kind, lines) for name, kind, lines in re.findall(family, body.decode())}
    assert {name[8:]: kind for name, (kind, _) in families.items() if "swiftlm_" in name} == {
        "requests_total": "counter",
        "tokens_generated_total": "counter",
        "requests_active": "gauge",
        "tokens_per_second": "gauge",
        "memory_active_bytes": "gauge",
        "memory_peak_bytes": "gauge",
        "memory_cache_bytes": "gauge",
        "uptime_seconds": "gauge",
    }
    histograms = [lines for kind, lines in families.values() if kind == "histogram"]
    assert len(histograms) == 3
    for lines in histograms:
        buckets = [(float(le), int(n)) for le, n in re.findall(r'le="(.+)"} (\d+)', lines)]
        bounds, counts = zip(*buckets, strict=True)
        assert list(bounds) == sorted(set(bounds)) and list(counts) == sorted(counts)
        assert bounds[-1] == float("inf") and lines.endswith(f"_count {counts[-1]}\n")


@pytest.mark.parametrize("path", [CHAT, COMPLETE])
def test_timings_add_up(server, path):
    reply = post(server.url, path, BODY)
    timings = reply["timings"]
    assert (timings["predicted_n"], timings["decode_n"]) == (12, 11)
    assert timings["prompt_n"] + timings["cache_n"] == reply["usage"]["prompt_tokens"]
    parts = timings["prompt_ms"] + timings["decode_ms"]
    assert timings["predicted_ms"] == pytest.approx(parts, abs=0.002)
    assert timings["predicted_per_second"] == pytest.approx(12_000 / parts, rel=0.05)


def test_a_stream_opens_with_a_comment_and_has_timings_in_its_usage(server):
    fields = {"stream": True, "stream_options": {"include_usage": True}}
    assert fetch(server.url, "POST", CHAT, BODY | fields)[1].startswith(b": connected\n\ndata: ")
    with official_client(server.url) as client:
        *_, last = client.chat.completions.create(model="x", messages=HELLO, max_tokens=3, **fields)
    assert last.usage.timings == last.timings
    assert last.timings["predicted_n"] == last.usage.completion_tokens


@pytest.mark.parametrize("bits", [3, "4", 16])
def test_kv_bits_has_its_own_code(server, bits):
    assert refusal(server.url, CHAT, BODY | {"kv_bits": bits})["code"] == "invalid_kv_bits"


def test_max_prompt_tokens_and_thinking(apus, byte_model, tmp_path):
    template = tmp_path / "thinking.jinja"
    template.write_text("{{ enable_thinking }}")
    flags = ("--max-prompt-tokens", 10, "--thinking", "--chat-template-file", template)
    with serve(apus, byte_model, *FLAGS, *flags) as url:
        post(url, COMPLETE, BODY | {"prompt": "a" * 10})
        error = refusal(url, COMPLETE, BODY | {"prompt": "a" * 11})
        assert error["code"] == "context_length_exceeded"
        assert "11 tokens > 10; the maximum context length is 10 tokens" in error["message"]
        for fields, thinking in [
            ({}, "True"),
            ({"enable_thinking": False}, "False"),
            ({"chat_template_kwargs": {"enable_thinking": False}}, "False"),
            ({"reasoning_effort": "none"}, "False"),
        ]:
            assert post(url, "/apply-template", BODY | fields)["prompt"] == thinking


def test_a_request_cannot_write_an_event_into_the_log(server):
    fetch(server.url, "GET", "/%0A%7B%22event%22:%22exiting%22%7D%0A")
    assert '/ {"event":"exiting"}' in server.log()
