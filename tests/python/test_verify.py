"""`apus verify`: it passes what is right, and fails what is broken on purpose."""

import json
import os

import llama_oracle
import numpy as np
import pytest
from commands import assert_refused, attempt, succeed
from serving import TINY_CONFIG
from tiny_heads import PAIRS, WINDOW, head_flags, write_pair
from tokenizers import Tokenizer

TEXT = "Swifts sleep on the wing, and may not land for ten months.\n"
SHORT = ("--threads", 1, "--prompt-tokens", 70, "--max-tokens", 30)
OF_THE_ENGINE = {"generation", "speculation", "cache", "batching"}


def verify(program, model, *flags, broken=""):
    """The report, after a check that the exit status and the message agree with it."""
    environment = os.environ | {"BROKEN": broken}
    result = attempt(program, "verify", "--model", model, "--json", *flags, env=environment)
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    failed = with_result(report, "failed")
    assert (result.returncode, report["passed"]) == (1 if failed else 0, not failed), result.stderr
    if failed:
        first = next(check for check in report["checks"].values() if check["result"] == "failed")
        assert f"position {first['first_difference']['position']}," in result.stderr
    return report


def with_result(report, result):
    return {name for name, check in report["checks"].items() if check["result"] == result}


def assert_passes(report, skipped):
    assert report["passed"] and with_result(report, "skipped") == skipped, report["checks"]
    assert set(report["greedy"]["gaps"]) == {0}
    for name in with_result(report, "passed"):
        assert report["checks"][name]["logit_hash"] == report["logit_hash"]


@pytest.fixture(scope="module")
def llama(apus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("verify")
    (folder / "config.json").write_text(json.dumps(TINY_CONFIG | {"tie_word_embeddings": True}))
    succeed(apus, "synth", folder / "config.json", "--bits", 32, "--out", folder / "model")
    return folder / "model"


def spell(model, tokens):
    return Tokenizer.from_file(str(model / "tokenizer.json")).decode(tokens)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """For each model with experts: its folder, a prompt in its language, and its drafters."""
    found = {}
    for name in ("gemma", "qwen-moe"):
        folder = tmp_path_factory.mktemp(name)
        model, head = write_pair(PAIRS[name], folder)
        (folder / "text").write_text(spell(model, PAIRS[name].prompt(300)))
        found[name] = model, folder / "text", {"mtp": head_flags(head), "ngram": ("--ngram",)}
    for name, other in zip(found, reversed(found), strict=True):
        found[name][2]["model"] = ("--draft-model", found[other][0])
    return found


def log_softmax(logits):
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def test_the_gaps_are_the_oracles(apus, llama, tmp_path):
    (tmp_path / "text").write_text(TEXT)
    flags = ("--file", tmp_path / "text", "--max-tokens", 20, "--kv-bits", 32, "--threads", 1)
    report = verify(apus, llama, *flags)
    assert_passes(report, {"speculation", "disk_cache", "streaming", "against"})
    assert report["prompt_tokens"] == len(TEXT)
    for reply in (report["greedy"], report["seeded"]):
        logits = llama_oracle.logits(llama, [*TEXT.encode(), *reply["tokens"]])[-21:-1]
        gaps = logits.max(-1) - logits[np.arange(20), reply["tokens"]]
        assert reply["gaps"] == pytest.approx(gaps, abs=1e-4) and reply["same_picks"] == 20
    assert report["seeded"]["largest_gap"] == max(report["seeded"]["gaps"]) > 0
    for more in (("--seed", 2), ("--temp", 0.01), ("--top-k", 2)):
        other = verify(apus, llama, *flags, *more)
        assert other["greedy"] == report["greedy"] and other["seeded"] != report["seeded"]
        assert other["logit_hash"] != report["logit_hash"]


def test_the_usual_prompt_passes_the_window_and_fits_the_context(apus, tmp_path):
    model, _ = write_pair(PAIRS["gemma"], tmp_path, window=700)
    flags = ("--threads", 1, "--max-tokens", 2)
    report = verify(apus, model, *flags)
    assert report["prompt_tokens"] > report["window"] + 64 == 764
    assert verify(apus, model, *flags, "--ctx-size", 50)["prompt_tokens"] == 48


def test_the_table_says_why_a_check_does_not_apply(apus, llama):
    result = succeed(apus, "verify", "--model", llama, *SHORT, "--cache-ram", 0)
    rows = {line.split()[0]: line for line in result.stdout.splitlines() if line}
    reasons = {"speculation": "--ngram", "cache": "--cache-ram", "streaming": "no experts"}
    assert all("skipped" in rows[name] and why in rows[name] for name, why in reasons.items())
    assert rows["threads"].split()[1:3] == ["passed", rows["plain"].split()[-1]]


@pytest.mark.parametrize("name", ["gemma", "qwen-moe"])
@pytest.mark.parametrize(("drafter", "kv"), [("mtp", 4), ("ngram", 8), ("model", 16)])
def test_every_drafter_with_every_other_feature(apus, trained, tmp_path, name, drafter, kv):
    model, text, drafters = trained[name]
    flags = ("--file", text, "--max-tokens", 70, "--threads", 1, "--prefill-size", 50)
    flags += ("--turbo-kv",) if kv == 16 else ("--kv-bits", kv)
    report = verify(
        apus, model, *flags, *drafters[drafter], "--stream-experts", "--cache-dir", tmp_path
    )
    assert_passes(report, {"against"})
    for check in ("speculation", "cache", "batching", "disk_cache"):
        assert 0 < report["checks"][check]["draft_n_accepted"] < report["checks"][check]["draft_n"]


@pytest.mark.plain_only
@pytest.mark.parametrize("name", ["gemma", "qwen-moe"])
def test_a_split_model_keeps_its_placement(gpu_apus, trained, name):
    model, text, drafters = trained[name]
    flags = ("--file", text, "--prompt-tokens", WINDOW + 4, "--max-tokens", 6, "--threads", 1)
    flags += ("--device", "cuda", "--gpu-layers", 1, "--gpu-spill", 1, "--ctx-size", 128)
    report = verify(gpu_apus, model, *flags, "--turbo-kv", "--stream-experts", *drafters["mtp"])
    assert_passes(report, {"disk_cache", "against"})
    assert "banks 1" in report["placement"]


@pytest.mark.parametrize(
    ("name", "state"), [("gemma", "full"), ("gemma", "window"), ("qwen-moe", "recurrent")]
)
@pytest.mark.plain_only
def test_a_broken_rollback_fails(build, trained, name, state):
    model, text, drafters = trained[name]
    flags = (*SHORT, "--file", text, *drafters["mtp"], "--always-draft")
    program = build / "tests/apus_broken"
    sound, broken = verify(program, model, *flags), verify(program, model, *flags, broken=state)
    assert sound["passed"] and with_result(broken, "failed") == OF_THE_ENGINE
    first = broken["checks"]["generation"]["first_difference"]
    assert (first["reply"], first["in"]) == ("greedy", "logits")
    good = first["position"] - broken["prompt_tokens"]
    assert good > 1 and broken["greedy"]["tokens"][:good] == sound["greedy"]["tokens"][:good]
    # This model's picks survive the loss of its full attention, so there only the hash tells.
    if state != "full":
        assert broken["greedy"]["largest_gap"] > 0 and broken["greedy"]["same_picks"] < 30


# The steps of 2, 3, 5 and 8 come before the broken one of 13.
@pytest.mark.parametrize(
    ("check", "position"), [("chunks", 89), ("threads", 70), ("streaming", 70), ("batching", None)]
)
def test_one_wrong_bit_fails_its_own_check(build, trained, check, position):
    flags = (*SHORT, "--max-tokens", 40)
    report = verify(build / "tests/apus_broken", trained["qwen-moe"][0], *flags, broken=check)
    assert with_result(report, "failed") == {check}
    assert report["checks"][check]["logit_hash"] != report["logit_hash"]
    assert position in (None, report["checks"][check]["first_difference"]["position"])


@pytest.mark.plain_only
def test_one_copy_of_the_model_is_enough(apus, tmp_path):
    config = TINY_CONFIG | {"intermediate_size": 65536, "num_hidden_layers": 1}
    (tmp_path / "config.json").write_text(json.dumps(config))
    succeed(apus, "synth", tmp_path / "config.json", "--bits", 16, "--out", tmp_path / "model")
    flags = ("--model", tmp_path / "model", "--ctx-size", 16, "--threads", 1, "--ngram")
    plan = json.loads(succeed(apus, "plan", *flags, "--json").stdout)
    limit = plan["peak_bytes"] + plan["weight_bytes"] // 8
    lengths = ("--prompt-tokens", 2, "--max-tokens", 2)
    succeed(apus, "verify", *flags, *lengths, "--mem-limit", limit // 2**20)


def peer_file(logprobs, prompt, reply):
    rows = [[[int(token), row[token]] for token in np.argsort(-row)[:20]] for row in logprobs]
    header = {"format": "apus-logprobs", "version": 1, "engine": "numpy", "vocabulary": 320}
    return header | {"prompt": prompt, "reply": reply, "top_logprobs": rows}


def coarse_divergence(theirs, ours):
    top = np.argsort(-theirs)[:20]
    p, q = (np.append(np.exp(row[top]), 1 - np.exp(row[top]).sum()) for row in (theirs, ours))
    return (p * np.log(p / q)).sum()


def test_another_engines_logprobs_are_compared(apus, llama, tmp_path):
    prompt, reply = list(TEXT.encode()) * 2, list(b"They also mate")
    exact = log_softmax(llama_oracle.logits(llama, prompt + reply)[len(prompt) - 1 : -1])

    def compare(logprobs, *flags):
        (tmp_path / "peer").write_text(json.dumps(peer_file(logprobs, prompt, reply)))
        flags += (*SHORT, "--kv-bits", 32, "--against", tmp_path / "peer")
        return verify(apus, llama, *flags)["checks"]["against"]

    same = compare(exact)
    assert same["result"] == "passed" and same["max_kl"] < 1e-6 and same["same_top_token"] == 1
    wrong = exact.copy()
    wrong[5:, 7] += 12
    wrong = log_softmax(wrong)
    divergences = [coarse_divergence(*rows) for rows in zip(wrong, exact, strict=True)]
    other = compare(wrong)
    assert other["first_difference"]["position"] == len(prompt) + 5
    assert other["mean_kl"] == pytest.approx(np.mean(divergences), rel=1e-3)
    assert other["max_kl"] == pytest.approx(max(divergences), rel=1e-3)
    assert other["same_top_token"] == np.mean(wrong.argmax(-1) == exact.argmax(-1))
    assert compare(wrong, "--max-kl", 100)["result"] == "passed"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format": "other"}, "peer_logprobs.py"),
        ({"version": 2}, "version 1"),
        ({"vocabulary": 321}, "321 tokens, but the model has one of 320"),
        ({"engine": None}, "engine"),
        ({"prompt": []}, "prompt"),
        ({"prompt": [1] * 200}, "201 tokens, but the context holds 128"),
        ({"reply": [320]}, "reply[0]"),
        ({"top_logprobs": []}, "1 rows"),
        ({"top_logprobs": [[[1, -1], [-1, -2]]]}, "top_logprobs[0]: entry 1"),
        ({"top_logprobs": [[[1, 3.5]]]}, "add up"),
    ],
)
def test_a_bad_recording_is_refused(apus, llama, tmp_path, change, words):
    good = peer_file(log_softmax(np.zeros((1, 320))), [1], [2])
    (tmp_path / "peer").write_text(json.dumps(good | change))
    flags = ("--model", llama, "--ctx-size", 128, "--against", tmp_path / "peer")
    result = attempt(apus, "verify", *flags)
    message = result.stderr.splitlines()[-1]
    assert (result.returncode, result.stdout) == (1, "")
    assert str(tmp_path / "peer") in message and words in message


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--ctx-size", 64, "--prompt-tokens", 10), "a reply of 64 do not fit the context of 64"),
        (("--file", "-", "--prompt-tokens", 4), "has 3 tokens, but needs 4"),
        (("--file", "/dev/null"), "has 0 tokens"),
    ],
)
def test_lengths_that_cannot_be_met_are_refused(apus, llama, flags, words):
    result = attempt(apus, "verify", "--model", llama, *flags, input="abc")
    assert (result.returncode, result.stdout) == (1, "") and words in result.stderr


def test_a_limit_needs_a_recording(apus, llama):
    assert_refused(attempt(apus, "verify", "--model", llama, "--max-kl", 1), "--against")
