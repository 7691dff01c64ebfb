"""`apus bench` through servers: its own, and a mock that can get things wrong."""

import json
import re
import statistics
import subprocess
from pathlib import Path

import pytest
from commands import assert_refused, attempt, succeed
from mock_openai import END, HOLD, MockOpenAI, delta, event
from serving import TINY_CONFIG, serve, wait_until

# Other programs on the machine must not decide a test.
UNGUARDED = ("--min-free", 0, "--max-swap-growth", 1 << 20)


def bench(apus, *words):
    result = attempt(apus, "bench", "--json", *UNGUARDED, *words)
    return [json.loads(line) for line in result.stdout.splitlines()]


def cells(table):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]


class Reader(MockOpenAI):
    """Does as a prompt asks, with a token a word. `spoil` may change the reply to a long one."""

    def __init__(self):
        super().__init__()
        self.spoil = lambda reply: reply
        self.is_strict = False

    def refuses(self, body):
        return self.is_strict and "chat_template_kwargs" in body

    def stream_for(self, body):
        prompt = body["messages"][0]["content"]
        lines = range(1, int(re.search(r"exactly (\d+)", prompt)[1]) + 1)
        word = re.search(r"code word is ([A-Z]+-\d{4})\.", prompt)[1]
        reply = f"**{word}**\n\n" + "".join(f"{number}. swift\n" for number in lines)
        tokens = len(prompt.split())
        reply = self.spoil(reply) if tokens > 500 else reply
        if reply is HOLD:
            return [HOLD]
        usage = {"prompt_tokens": tokens, "completion_tokens": len(reply.split())}
        pieces = [delta(content=reply[at : at + 5]) for at in range(0, len(reply), 5)]
        return [*pieces, event({"choices": [], "usage": usage}), END]


@pytest.fixture
def mock():
    mock = Reader()
    yield mock
    mock.close()


def test_each_configuration_gets_a_server_and_the_table_sums_up_its_lines(
    apus, byte_model, tmp_path
):
    results = tmp_path / "results.jsonl"
    results.write_text('{"earlier": true}\n')
    configurations = ["short: --ctx-size '1200'", "broken: --isa none", "keyed: --api-key 'a b'"]
    words = [f"--config={text}" for text in configurations] + ["--results", results, *UNGUARDED]
    sizes = ["--lengths", "600,1500", "--decode-tokens", 20, "--threads", 1]
    table, verdicts = succeed(apus, "bench", "--model", byte_model, *sizes, *words).stdout.split(
        "\n\n"
    )

    earlier, *runs = map(json.loads, results.read_text().splitlines())
    assert earlier == {"earlier": True}
    assert {(run["format"], run["version"]) for run in runs} == {("apus-bench", 1)}
    assert [run["status"] for run in runs] == ["OK"] * 3 + ["ERROR"] * 2 + ["OK"] * 6
    for run in runs[:3] + runs[5:]:
        assert abs(run["prompt_tokens"] - run["length"]) < 70
        assert (run["completion_tokens"], run["cached_tokens"], run["recalled"]) == (20, 0, None)
        seconds = run["first_token_seconds"]
        assert run["prefill_tokens_per_second"] == pytest.approx(run["prompt_tokens"] / seconds)
        assert run["peak_bytes"] > 1 << 20 and run["share_of_compute"] > 0

    rates = [run["prefill_tokens_per_second"] for run in runs[-3:]]
    median = statistics.median(rates)
    row = cells(table)[-1]
    assert row[:3] == [
        "keyed",
        "1500",
        f"{median:.1f} ±{50 * (max(rates) - min(rates)) / median:.0f}%",
    ]
    assert row[-3:] == ["n/a", "n/a", "OK"]
    short, broken, keyed = cells(verdicts)
    assert short[1] == "600" and "too long" in short[2]
    assert broken[1] == "none" and "none" in broken[2]
    assert keyed == ["keyed", "1500", ""]


def test_no_prompt_hits_the_cache_of_a_running_server(apus, byte_model):
    with serve(apus, byte_model, "--api-key", "k") as url:
        words = ["--url", url, "--prompt-tokens", 900, "--decode-tokens", 4, "--random-weights"]
        runs = bench(apus, *words, "--api-key", "k")
        (refused,) = bench(apus, *words)
    assert [run["status"] for run in runs] == ["OK"] * 3
    assert all(run["cached_tokens"] < 64 and run["peak_bytes"] for run in runs)
    assert "401" in refused["reason"]


@pytest.mark.parametrize("is_strict", [False, True])
def test_a_server_that_does_as_it_is_asked_passes(apus, mock, is_strict):
    mock.is_strict = is_strict
    runs = bench(apus, "--url", mock.url, "--lengths", "300,3000", "--repeat", 2)
    assert [(run["status"], run["recalled"]) for run in runs] == [("OK", True)] * 4
    assert runs[-1]["prompt_tokens"] == pytest.approx(3000, rel=0.02)
    assert runs[-1]["peak_bytes"] is runs[-1]["share_of_compute"] is None
    assert len({body["messages"][0]["content"][:16] for body in mock.bodies}) == len(mock.bodies)


@pytest.mark.parametrize(
    ("pattern", "replacement", "checks"),
    [
        (r"-\d", "-0", ["0/1", "1/1"]),
        (r"(-\d{4})", r"\g<1>7", ["0/1", "1/1"]),
        (r"\n3\. swift", "", ["1/1", "0/1"]),
        (r"\n(\d+)(\. swift\n)$", r"\n\1\2 18\2", ["1/1", "0/1"]),
    ],
)
def test_a_wrong_reply_trips_its_check(apus, mock, pattern, replacement, checks):
    mock.spoil = lambda reply: re.sub(pattern, replacement, reply)
    words = ["--url", mock.url, "--lengths", "300,900", "--repeat", 1, *UNGUARDED]
    table, verdicts = succeed(apus, "bench", *words).stdout.split("\n\n")
    assert [row[-3:] for row in cells(table)] == [["1/1", "1/1", "OK"], [*checks, "CHECK_FAILED"]]
    assert cells(verdicts)[0][1] == "300"


def test_growing_swap_trips_the_guard_during_a_run(apus, mock):
    def swap_and_stall(_):
        mock.routes["/health"] = {"memory": {"swap_used_mb": 5000 + 2048}}
        return HOLD

    mock.routes["/health"] = {"memory": {"swap_used_mb": 5000}}
    mock.spoil = swap_and_stall
    words = ["--url", mock.url, "--lengths", "300,900,2000", "--repeat", 1, "--min-free", 0]
    result = succeed(apus, "bench", *words, "--json")
    passed, aborted = map(json.loads, result.stdout.splitlines())
    assert (passed["status"], aborted["status"]) == ("OK", "MEM_ABORT")
    assert aborted["reason"] == "swap grew by 2048 MiB"
    assert mock.hung_up.wait(60)


def servers_of(model):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            words = path.read_bytes().split(b"\0")
        except OSError:
            continue
        if b"serve" in words and f"--model={model}".encode() in words:
            found.append(path)
    return found


def test_too_little_free_memory_trips_the_guard_and_stops_the_server(apus, byte_model):
    words = ["--model", byte_model, "--config", "a", "--config", "b", "--min-free", 100]
    result = attempt(apus, "bench", *words)
    table, verdicts = result.stdout.split("\n\n")
    assert result.returncode == 1 and [row[-1] for row in cells(table)] == ["MEM_ABORT"] * 2
    assert "free memory fell to" in verdicts
    assert not servers_of(byte_model)


def test_no_server_outlives_a_killed_harness(apus, byte_model):
    length = TINY_CONFIG["max_position_embeddings"] // 2
    words = [apus, "bench", "--model", byte_model, "--lengths", length, "--threads", 1, *UNGUARDED]
    with subprocess.Popen([str(word) for word in words]) as harness:
        wait_until(lambda: servers_of(byte_model) or harness.poll() is not None)
        harness.kill()
    assert harness.returncode == -9
    wait_until(lambda: not servers_of(byte_model))


def test_a_silent_or_uncounting_server_is_an_error(apus, mock):
    mock.spoil = lambda _: HOLD
    assert "--timeout" in bench(apus, "--url", mock.url, "--timeout", 1)[-1]["reason"]
    mock.stream_for = lambda _: [delta(content="OK."), END]
    assert "no usage" in bench(apus, "--url", mock.url)[0]["reason"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--lengths", "9,3"], "rising whole numbers"),
        (["--lengths", "9,"], "rising whole numbers"),
        (["--config", "a", "--config", "b: --thread 1"], "did you mean --threads?"),
        (["--config", "a", "--config", "a: --turbo-kv"], "two configurations"),
        (["--config=--turbo-kv"], "'NAME: FLAGS'"),
        (["--config", "a: --model 'b"], "not closed"),
        (["--config", "a", "--results", "."], "cannot open ."),
    ],
)
def test_a_mistake_is_found_before_anything_runs(apus, byte_model, words, message):
    assert_refused(attempt(apus, "bench", "--model", byte_model, *words), message)


def test_a_flag_that_would_do_nothing_is_refused(apus, mock):
    for words in (["--lengths", 9], ["--url", mock.url]):
        for extra in (["--streams", 2], ["--depth", 2]):
            assert "cannot go with" in attempt(apus, "bench", *words, *extra).stderr
    assert "not for --url" in attempt(apus, "bench", "--url", mock.url, "--threads", 1).stderr
    assert "needs --config" in attempt(apus, "bench", "--model", "a", "--min-free", 5).stderr
    assert not mock.bodies
