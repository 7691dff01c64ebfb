"""Speculation through the server. Plain decoding is the oracle of every token and logprob."""

import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from commands import assert_refused, attempt, succeed
from scripted import scripted_server
from serving import END_OF_TEXT, serve, start_server, wait_until
from wire import HELLO, health, metrics, post

COMPLETE, CHAT = "/v1/completions", "/v1/chat/completions"
MIB = 2**20
SIZES = {
    "vocab_size": 320,
    "max_position_embeddings": 16384,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 32,
}
WINDOW = {
    "model_type": "gemma4_text",
    "layer_types": ["sliding_attention", "full_attention"],
    "sliding_window": 1024,
    "global_head_dim": 32,
    "hidden_size_per_layer_input": 0,
}
RECURRENT = {
    "model_type": "qwen3_5_moe_text",
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "num_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 64,
}
CONFIGS = {"growing": {"model_type": "llama"}, "window": WINDOW, "recurrent": RECURRENT}
# Each kind of state is also that of a draft model.
DRAFT_MODELS = {"growing": "window", "window": "recurrent", "recurrent": "growing"}
ALWAYS = ("--always-draft", "--threads", 1)
# Among so few tokens a random drafter is often right, and often wrong.
LETTERS = b"abc"
FEW_TOKENS = {"logit_bias": {str(letter): 100 for letter in LETTERS}, "temperature": 2, "seed": 1}


def synthesize(apus, folder, config):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(SIZES | config))
    succeed(apus, "synth", folder / "config.json", "--bits", 8, "--out", folder / "model")
    return folder / "model"


@pytest.fixture(scope="module")
def models(apus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("speculation")
    return {kind: synthesize(apus, folder / kind, config) for kind, config in CONFIGS.items()}


def drafters(models, kind):
    return [("--ngram",), ("--draft-model", models[DRAFT_MODELS[kind]], "--draft-ctx-size", 300)]


def completion(length, new=40, **fields):
    prompt = random.Random(length).choices(LETTERS, k=length)
    return {"prompt": prompt, "max_tokens": new, "logprobs": 5} | FEW_TOKENS | fields


def ask(url, request):
    return post(url, CHAT if "messages" in request else COMPLETE, request)


def ask_at_once(url, requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(lambda request: ask(url, request), requests))


def drafted(reply):
    return reply["timings"]["draft_n"], reply["timings"]["draft_n_accepted"]


def assert_same_with_mixed_drafts(replies, expected):
    for reply, plain in zip(replies, expected, strict=True):
        assert reply["choices"] == plain["choices"]
        assert reply["usage"]["completion_tokens"] == plain["usage"]["completion_tokens"]
        assert drafted(plain) == (0, 0)
    checked, accepted = map(sum, zip(*map(drafted, replies), strict=True))
    assert 0 < accepted < checked


@pytest.mark.plain_only
@pytest.mark.parametrize("kind", CONFIGS)
def test_long_prompts_give_the_same_tokens_and_logprobs(apus, models, kind):
    requests = [completion(length, 200) for length in (560, 2600, 11100)]
    with serve(apus, models[kind], "--threads", 1) as url:
        expected = [ask(url, request) for request in requests]
    for flags in drafters(models, kind):
        with serve(apus, models[kind], *flags, *ALWAYS) as url:
            for request, plain in zip(requests, expected, strict=True):
                assert_same_with_mixed_drafts([ask(url, request)], [plain])


SCHEMA = {"type": "array", "items": {"enum": ["abab", "abc"]}, "minItems": 6, "maxItems": 9}
FORMAT = {"type": "json_schema", "json_schema": {"name": "words", "schema": SCHEMA}}
ALL_KINDS_OF_REQUEST = [
    completion(50, temperature=0),
    completion(51, top_k=2, top_p=0.9, n=3),
    completion(52, frequency_penalty=0.7, presence_penalty=0.3),
    completion(53, repetition_penalty=1.01, n=2),
    completion(54, 90, stop=["abca", "cbb"], n=4),
    completion(55, logit_bias={"97": 100, "98": 100, str(END_OF_TEXT): 97}, n=4),
    completion(56, echo=True),
    completion(57, kv_bits=4),
    completion(58, 2),
    {"messages": HELLO, "response_format": FORMAT, "max_tokens": 90, "seed": 1, "logprobs": True},
]


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_batch_of_every_kind_of_request_is_unchanged(apus, models, kind):
    flags = ("--turbo-kv", "--stream-experts") if kind == "recurrent" else ()
    with serve(apus, models[kind], "--threads", 1, *flags) as url:
        expected = [ask(url, request) for request in ALL_KINDS_OF_REQUEST]
    for drafter in drafters(models, kind):
        with serve(apus, models[kind], *flags, *drafter, *ALWAYS) as url:
            replies = ask_at_once(url, ALL_KINDS_OF_REQUEST)
            assert_same_with_mixed_drafts(replies, expected)
            replies = [ask(url, request) for request in ALL_KINDS_OF_REQUEST]
            assert_same_with_mixed_drafts(replies, expected)


@pytest.mark.parametrize("budget", [29, 30, 31])
def test_drafts_do_not_outrun_a_thinking_budget(build, byte_model, budget):
    with scripted_server(build, byte_model, "gemma", "--ngram", *ALWAYS) as script:
        script.default = script.syntax.reply("Late.", "z" * 2000)
        fields = {"enable_thinking": True, "thinking_budget": budget, "max_tokens": 60}
        reply = ask(script.url, {"messages": HELLO} | fields)
    assert reply["usage"]["completion_tokens_details"]["reasoning_tokens"] == budget
    assert reply["choices"][0]["message"]["content"] == "z" * (60 - budget)
    checked, accepted = drafted(reply)
    assert 20 < accepted < checked


def test_measured_depths_change_nothing(apus, models):
    requests = [completion(length, 150, temperature=0.3) for length in (30, 31, 32)]
    with serve(apus, models["recurrent"], "--threads", 1) as url:
        expected = [ask(url, request)["choices"] for request in requests]
    for flags in drafters(models, "recurrent"):
        with serve(apus, models["recurrent"], "--threads", 1, *flags) as url:
            replies = [ask(url, requests[0]), *ask_at_once(url, requests[1:])]
            assert [reply["choices"] for reply in replies] == expected


def count_rounds(reply, depth, guess):
    """The drafts that are checked and accepted, if `guess(done, most)` gives those of a round."""
    done, checked, accepted = 1, 0, 0
    while done < len(reply):
        drafts = guess(done, min(depth, len(reply) - done - 1))
        hits = next((i for i, draft in enumerate(drafts) if draft != reply[done + i]), len(drafts))
        done, checked, accepted = done + hits + 1, checked + len(drafts), accepted + hits
    return checked, accepted


def look_up(tokens, most):
    """What followed the latest of the longest earlier matches of the end."""
    for length in range(24, 1, -1):
        for end in range(len(tokens) - 1, length - 1, -1):
            if tokens[end - length : end] == tokens[-length:]:
                return (tokens[end:] * most)[:most]
    return []


def test_lookup_is_accepted_as_often_as_its_oracle(apus, models):
    request = completion(100, 120)
    with serve(apus, models["growing"], "--ngram", "--num-draft-tokens", 3, *ALWAYS) as url:
        answer = ask(url, request)
        # The engine publishes its totals just after the reply's last token.
        wait_until(lambda: health(url)["stats"]["draft_n"] == drafted(answer)[0])
        totals, stats = metrics(url), health(url)["stats"]
    prompt, reply = request["prompt"], list(answer["choices"][0]["text"].encode())
    counts = count_rounds(reply, 3, lambda done, most: look_up(prompt + reply[:done], most))
    assert drafted(answer) == counts == (stats["draft_n"], stats["draft_n_accepted"])
    assert (totals["apus_draft_tokens_total"], totals["apus_draft_tokens_accepted_total"]) == counts


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_draft_model_is_accepted_as_often_as_it_agrees(apus, models, kind):
    request, small = completion(70, 60, temperature=0.5), models[DRAFT_MODELS[kind]]
    with serve(apus, models[kind], "--draft-model", small, *ALWAYS) as url:
        answer = ask(url, request)
    reply = answer["choices"][0]["text"].encode()
    with serve(apus, small, "--threads", 1) as url:

        def guess(done, most):
            changes = {"prompt": request["prompt"] + list(reply[:done]), "max_tokens": most}
            return ask(url, request | changes)["choices"][0]["text"].encode() if most else b""

        checked, accepted = count_rounds(reply, 4, guess)
    assert drafted(answer) == (checked, accepted) and 0 < accepted < checked


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_cached_reply_is_continued_from_memory_and_from_disk(apus, models, kind, tmp_path):
    first = completion(1100, 30, temperature=0)
    with serve(apus, models[kind], "--threads", 1, "--cache-ram", 0) as url:
        reply = ask(url, first)["choices"][0]["text"].encode()
        second = completion(1, prompt=first["prompt"] + list(reply + b"cab"))
        expected = ask(url, second)
    # As its own draft model it is always right, so the reply ends in drafts that stood.
    flags = ("--draft-model", models[kind], "--cache-dir", tmp_path, *ALWAYS)
    with serve(apus, models[kind], *flags) as url:
        checked, accepted = drafted(ask(url, first))
        assert checked == accepted > 20
        warm = ask(url, second)
    with serve(apus, models[kind], *flags) as url:
        restarted = ask(url, second)
    assert warm["choices"] == restarted["choices"] == expected["choices"]
    assert warm["timings"]["cache_n"] >= 1129 and restarted["timings"]["cache_n"] >= 1024


def test_no_draft_passes_the_limit_of_a_reply_in_a_wider_format(apus, models):
    flags = ("--draft-model", models["growing"], "--kv-bits", 4, "--ctx-size", 512, *ALWAYS)
    with serve(apus, models["growing"], *flags) as url:
        checked, _ = drafted(ask(url, completion(100, 2, kv_bits=8)))
    assert checked == 0


def plan(apus, model, *flags):
    return json.loads(succeed(apus, "plan", "--model", model, "--json", *flags).stdout)


@pytest.mark.parametrize("config", [WINDOW | {"sliding_window": 40}, RECURRENT])
def test_paused_choices_say_the_same(apus, models, tmp_path, config):
    wide = {"num_attention_heads": 8, "num_key_value_heads": 8, "head_dim": 256}
    model = synthesize(apus, tmp_path, config | wide | {"global_head_dim": 256})
    request = completion(120, 14, n=12)
    flags = ("--ctx-size", 192, "--prefill-size", 48, "--threads", 1)
    with serve(apus, model, *flags) as url:
        expected = ask(url, request)
    flags += ("--draft-model", models["growing"])
    limit = plan(apus, model, *flags)["peak_bytes"] // MIB + 4
    with serve(apus, model, *flags, "--always-draft", "--mem-limit", limit) as url:
        assert_same_with_mixed_drafts([ask(url, request)], [expected])
        assert metrics(url)["apus_pauses_total"] > 0


@pytest.mark.plain_only
def test_the_draft_model_is_in_the_plan(apus, models, tmp_path):
    small = synthesize(apus, tmp_path, CONFIGS["growing"] | {"intermediate_size": 131072})
    size = (small / "model.safetensors").stat().st_size
    flags = ("--ctx-size", 128, "--threads", 1)
    alone = plan(apus, models["window"], *flags)
    flags += ("--draft-model", small, "--draft-ctx-size", 16)
    both = plan(apus, models["window"], *flags)
    assert alone["draft_model_bytes"] == 0 and both["draft_model_bytes"] > size
    growth = both["peak_bytes"] - alone["peak_bytes"]
    assert growth == pytest.approx(both["draft_model_bytes"], abs=MIB)
    limit = both["peak_bytes"] // MIB + 2
    tight = ("--always-draft", "--mem-limit", limit)
    with start_server(apus, models["window"], *flags, *tight) as server:
        assert drafted(ask(server.url, completion(100, 12)))[0] > 0
        assert size < server.memory("VmHWM") <= limit * MIB
    tighter = ("--mem-limit", alone["peak_bytes"] // MIB + 4)
    refused = attempt(apus, "run", "--model", models["window"], *flags, *tighter, "Hi")
    assert_refused(refused, small, "--mem-limit")


def test_a_draft_model_of_another_vocabulary_is_refused(apus, models, tmp_path):
    def start(small):
        return attempt(apus, "run", "--model", models["growing"], "--draft-model", small, "Hi")

    larger = synthesize(apus, tmp_path, CONFIGS["growing"] | {"vocab_size": 384})
    assert_refused(start(larger), larger, "384", "320")
    swapped = shutil.copytree(models["window"], tmp_path / "swapped")
    tokenizer = json.loads((swapped / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"] |= {"a": ord("b"), "b": ord("a")}
    (swapped / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert_refused(start(swapped), swapped, "token 97 is 'b'", "'a'")


def test_bench_reports_the_cost_of_each_depth(apus, models):
    sizes = ("--prompt-tokens", 8, "--decode-tokens", 2, "--repeat", 1, "--threads", 1, "--json")
    flags = ("--model", models["recurrent"], "--draft-model", models["growing"], *sizes)
    rounds = json.loads(succeed(apus, "bench", *flags).stdout)["speculation"]
    assert [cost["drafts"] for cost in rounds] == [1, 2, 3, 4]
    for cost in rounds:
        tokens = sum(cost["break_even_acceptance"] ** i for i in range(cost["drafts"] + 1))
        assert tokens == pytest.approx(max(cost["round_steps"], 1), rel=1e-3)
        assert 0 < cost["verify_steps"] < cost["round_steps"]


@pytest.mark.plain_only
@pytest.mark.parametrize("split", [(), ("--gpu-layers", 1, "--stream-experts", "--turbo-kv")])
def test_a_gpu_says_the_same(gpu_apus, models, split):
    flags = ("--device", "cuda", "--ctx-size", 128, "--gpu-mem-limit", 2000, "--threads", 1, *split)
    requests = [completion(12, 9), completion(13, 9, frequency_penalty=1.5)]
    drafter = drafters(models, "recurrent")[not split]
    with serve(gpu_apus, models["recurrent"], *flags) as url:
        expected = ask_at_once(url, requests)
    flags += (*drafter, "--num-draft-tokens", 2, "--always-draft")
    with serve(gpu_apus, models["recurrent"], *flags) as url:
        assert_same_with_mixed_drafts(ask_at_once(url, requests), expected)
