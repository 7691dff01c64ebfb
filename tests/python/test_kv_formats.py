"""Compressed KV as a user meets it: the flags, a request's field, the caches and the plan."""

import json
from concurrent.futures import ThreadPoolExecutor

from commands import assert_refused, attempt, succeed
from serving import TINY_CONFIG, serve
from wire import post, refusal

COMPLETE = "/v1/completions"
PROMPT = [(7 * i * i + i) % 250 for i in range(300)]
BODY = {"prompt": PROMPT, "max_tokens": 6, "temperature": 0, "logprobs": 2, "ignore_eos": True}
FLAGS = ("--threads", 1, "--ctx-size", 1024)
BITS = (None, 8, 4)


def complete(url, bits):
    """The reply's logprobs, and how many tokens were cached."""
    reply = post(url, COMPLETE, BODY | {"kv_bits": bits})
    cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
    return json.dumps(reply["choices"][0]["logprobs"]), cached


def test_formats_share_a_server_and_never_a_cache_entry(apus, byte_model, tmp_path):
    flags = (*FLAGS, "--cache-dir", tmp_path)
    with serve(apus, byte_model, *flags) as url:
        cold = {bits: complete(url, bits) for bits in BITS}
        expected = {bits: logprobs for bits, (logprobs, _) in cold.items()}
        assert len(set(expected.values())) == len(BITS)
        assert [cached for _, cached in cold.values()] == [0, 0, 0]
        for bits in BITS:
            assert complete(url, bits) == (expected[bits], len(PROMPT) - 1)
    # The flag and the field are one format, on disk too.
    with serve(apus, byte_model, *flags, "--kv-bits", 4) as url:
        assert complete(url, None) == (expected[4], 256)
        assert complete(url, 8) == (expected[8], 256)
    with serve(apus, byte_model, *flags, "--turbo-kv") as url:
        logprobs, cached = complete(url, None)
        assert cached == 0 and logprobs not in expected.values()
    with (
        serve(apus, byte_model, *FLAGS, "--prefill-size", 50) as url,
        ThreadPoolExecutor(6) as pool,
    ):
        replies = pool.map(lambda bits: complete(url, bits)[0], 2 * BITS)
        assert list(replies) == [expected[bits] for bits in 2 * BITS]


def test_a_wider_format_than_the_plan_has_a_shorter_context(apus, byte_model):
    with serve(apus, byte_model, *FLAGS, "--kv-bits", 4) as url:
        body = BODY | {"prompt": 2 * PROMPT}
        assert post(url, COMPLETE, body)["usage"]["completion_tokens"] == 6
        error = refusal(url, COMPLETE, body | {"kv_bits": 8})
        assert error["code"] == "context_length_exceeded"
        assert "512 tokens, for prompt and reply together, with this kv_bits" in error["message"]
        body = BODY | {"prompt": 510 * [1], "kv_bits": 8}
        assert post(url, COMPLETE, body)["usage"]["total_tokens"] == 512


def test_turbo_kv_holds_2_4_times_the_tokens(apus, tmp_path):
    # SmolLM2's heads, which are the smallest in use and so gain least.
    shape = {"num_hidden_layers": 30, "num_attention_heads": 3, "num_key_value_heads": 3}
    config = tmp_path / "config.json"
    config.write_text(json.dumps(TINY_CONFIG | shape | {"head_dim": 64}))

    def plan(*flags):
        words = ("plan", "--model", config, "--json", "--threads", 1, "--mem-limit", 600, *flags)
        return json.loads(succeed(apus, *words).stdout)

    plain, turbo = plan(), plan("--turbo-kv")
    assert (plain["kv_format"], turbo["kv_format"]) == ("f16", "k8v4")
    assert turbo["largest_context"] >= 2.4 * plain["largest_context"] > 0


def test_two_formats_are_refused(apus, byte_model):
    result = attempt(apus, "run", "--model", byte_model, "--turbo-kv", "--kv-bits", 8, "Hi")
    assert_refused(result, "--turbo-kv", "--kv-bits 8")


def test_bench_starts_at_a_depth(apus, byte_model):
    def decode(*flags):
        sizes = ("--prompt-tokens", 2, "--decode-tokens", 2, "--repeat", 1, "--threads", 1)
        report = json.loads(
            succeed(apus, "bench", "--model", byte_model, "--json", *sizes, *flags).stdout
        )
        return report["decode"]["bytes_per_second"] / report["decode"]["tokens_per_second"]

    # Two layers have a key and a value of 64 numbers each, and their two scales.
    a_token = 2 * (64 + 32 + 8)
    assert round(decode("--turbo-kv", "--depth", 5000) - decode("--turbo-kv")) == 5000 * a_token
