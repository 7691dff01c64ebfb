"""Decoding with trained heads: the same tokens as without, and the oracle's accepted drafts."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import serve, start_server
from tiny_heads import DEPTH, PAIRS, head_flags, record_of, write_pair
from wire import post

TRAINED = ["gemma", "qwen-moe"]
BASE = ("--threads", 1, "--ctx-size", 11400)


def drafting(head):
    return (*head_flags(head), "--always-draft")


def complete(url, prompt, tokens, **more):
    """The choices, with every token's logprobs, and the timings."""
    request = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "logprobs": 2}
    reply = post(url, "/v1/completions", request | more)
    return reply["choices"], reply["timings"]


def assert_accepts_as_the_oracle(url, name, seed):
    """The reply ends with the oracle's last round. Returns how much of the prompt was cached."""
    accepted = [one["accepted"] for one in record_of(name)["rounds"][seed]]
    left = tokens = len(accepted) + sum(accepted)
    checked = 0
    for count in accepted:
        checked += min(DEPTH, left - 1)
        left -= count + 1
    _, timings = complete(url, PAIRS[name].prompt(seed=seed), 1 + tokens)
    assert (timings["draft_n"], timings["draft_n_accepted"]) == (checked, sum(accepted))
    return timings["cache_n"]


@pytest.mark.parametrize("name", TRAINED)
def test_the_recorded_rounds_would_show_a_miswired_head(name):
    record = record_of(name)
    accepted = [one["accepted"] for rounds in record["rounds"] for one in rounds]
    assert set(accepted) == set(range(DEPTH + 1))
    assert all(wrong["accepted"] != sum(accepted) for wrong in record["miswired"].values())


@pytest.mark.parametrize("name", TRAINED)
def test_acceptance_survives_batching_and_both_caches(apus, tmp_path, name):
    model, head = write_pair(PAIRS[name], tmp_path)
    flags = (*BASE, *drafting(head), "--kv-bits", 32, "--cache-dir", tmp_path / "cache")
    seeds = range(len(record_of(name)["rounds"]))
    with serve(apus, model, *flags) as url, ThreadPoolExecutor() as pool:
        assert not any(pool.map(lambda seed: assert_accepts_as_the_oracle(url, name, seed), seeds))
        assert assert_accepts_as_the_oracle(url, name, 0) > 0
    with serve(apus, model, *flags) as url:
        assert assert_accepts_as_the_oracle(url, name, 1) > 0


@pytest.mark.parametrize("name", TRAINED)
@pytest.mark.plain_only
def test_acceptance_on_a_gpu_and_split(gpu_apus, tmp_path, name):
    model, head = write_pair(PAIRS[name], tmp_path)
    split = ("--device", "cuda", "--gpu-layers", 1 if name == "qwen-moe" else 2, "--gpu-spill", 1)
    flags = ("--threads", 1, "--ctx-size", 256, "--kv-bits", 32, *split, *drafting(head))
    with serve(gpu_apus, model, *flags) as url:
        assert_accepts_as_the_oracle(url, name, 0)


def assert_same_with_drafts(apus, model, head, flags, requests):
    """All at once, against one at a time without a head."""
    with serve(apus, model, *BASE, *flags) as url:
        plain = [complete(url, **request)[0] for request in requests]
    with (
        start_server(apus, model, *BASE, *flags, *drafting(head)) as server,
        ThreadPoolExecutor() as pool,
    ):
        replies = list(pool.map(lambda request: complete(server.url, **request), requests))
        assert ("MiB on disk" in server.log()) == ("--stream-experts" in flags)
    assert [choices for choices, _ in replies] == plain
    return [(timings["draft_n_accepted"], timings["draft_n"]) for _, timings in replies]


@pytest.mark.parametrize("name", TRAINED)
@pytest.mark.plain_only
def test_long_prompts_past_the_window(apus, tmp_path, name):
    pair = PAIRS[name]
    model, head = write_pair(pair, tmp_path, window=1024)
    requests = [{"prompt": pair.prompt(n, seed=n), "tokens": 200} for n in (560, 2600, 11100)]
    for accepted, checked in assert_same_with_drafts(apus, model, head, (), requests):
        assert 0 < accepted < checked


@pytest.mark.parametrize(
    ("name", "layout", "flags"),
    [
        ("gemma", "qat", ("--turbo-kv", "--stream-experts")),
        ("gemma", "usual", ("--kv-bits", 4, "--prefill-size", 5)),
        ("gemma-clustered", "usual", ()),
        ("qwen-moe", "split", ("--turbo-kv", "--stream-experts")),
        ("qwen-moe", "usual", ("--kv-bits", 8, "--prefill-size", 5)),
        ("qwen", "usual", ()),
    ],
)
def test_drafts_change_no_logprob(apus, tmp_path, name, layout, flags):
    pair = PAIRS[name]
    model, head = write_pair(pair, tmp_path, layout, "BF16")
    sampled = {"temperature": 0.8, "seed": 5}
    requests = [
        {"prompt": pair.prompt(1), "tokens": 70},
        {"prompt": pair.prompt(64, seed=1), "tokens": 70, "n": 3, **sampled},
        {"prompt": pair.prompt(120, seed=2), "tokens": 40, "frequency_penalty": 0.1, **sampled},
        {"prompt": pair.prompt(63, seed=3), "tokens": 40, **({"kv_bits": 8} if flags else {})},
    ]
    # A step that prompts fill has no room for drafts, so one request may get none.
    counts = assert_same_with_drafts(apus, model, head, flags, requests)
    accepted, checked = map(sum, zip(*counts, strict=True))
    assert pair.trained <= accepted < checked


def test_the_depth_is_capped(apus, tmp_path):
    pair = PAIRS["gemma-clustered"]
    model, head = write_pair(pair, tmp_path)
    with serve(apus, model, *BASE, *drafting(head), "--num-mtp-tokens", 1) as url:
        _, timings = complete(url, pair.prompt(), 30)
    rounds = 29 - timings["draft_n_accepted"]
    assert timings["draft_n"] in (rounds - 1, rounds)
