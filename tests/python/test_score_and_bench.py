"""`apus score` and `apus bench`, and through them the accuracy on a real model."""

import json
import subprocess

import llama_oracle
import numpy as np
import pytest
from commands import assert_refused, attempt
from real_text import METADATA, save_logits, score_against_oracle
from safetensors.numpy import load_file

TEXT = "Swifts sleep on the wing, and may not land for ten months.\n" * 4
CONFIG = {
    "model_type": "llama",
    "vocab_size": 300,
    "max_position_embeddings": 1024,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e4,
    "tie_word_embeddings": True,
}


def run(*command):
    return subprocess.run([str(word) for word in command], capture_output=True, text=True)


def succeed(*command):
    result = run(*command)
    assert result.returncode == 0, result.stderr
    return result.stdout


def report(*command):
    return json.loads(succeed(*command, "--json"))


def log_softmax(logits):
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def losses(logits, tokens):
    return -log_softmax(logits)[np.arange(len(tokens) - 1), tokens[1:]]


@pytest.fixture(scope="module")
def tiny(apus, tmp_path_factory):
    """A folder with a float model, its 4-bit twin and a text."""
    root = tmp_path_factory.mktemp("score")
    (root / "config.json").write_text(json.dumps(CONFIG))
    (root / "text").write_text(TEXT)
    succeed(apus, "synth", root / "config.json", "--bits", 32, "--out", root / "float")
    succeed(apus, "quantize", "--model", root / "float", "--bits", 4, "--out", root / "4-bit")
    return root


# The perplexities are float32 transformers', from tools/accuracy.py. They vouch for the oracle.
@pytest.mark.parametrize(
    ("bits", "bound", "perplexity"),
    [(None, 2e-4, 19.5824), (8, 0.004, 19.6446), (4, 0.008, 26.0251)],
)
@pytest.mark.plain_only
def test_smollm2_stays_near_float32(apus, smollm2, tmp_path, bits, bound, perplexity):
    score = score_against_oracle(apus, smollm2, bits, tmp_path)
    assert score["reference_perplexity"] == pytest.approx(perplexity, abs=1e-3)
    assert 0 < score["mean_kl"] <= bound


def test_a_long_text_is_scored_in_windows(apus, tiny):
    tokens = list(TEXT.encode())
    pieces = [tokens[at : at + 100] for at in range(0, len(tokens), 100)]
    expected = np.concatenate([losses(llama_oracle.logits(tiny / "float", p), p) for p in pieces])
    flags = ("--model", tiny / "float", "--ctx-size", 100, "--kv-bits", 32)
    score = report(apus, "score", tiny / "text", *flags)
    assert (score["tokens"], score["window"]) == (len(tokens), 100)
    assert score["perplexity"] == pytest.approx(np.exp(expected.mean()), rel=1e-5)


def test_the_text_may_be_piped(apus, tiny):
    flags = ("--model", tiny / "float", "--json")
    piped = attempt(apus, "score", "-", *flags, input=TEXT)
    assert piped.stdout == succeed(apus, "score", tiny / "text", *flags)


def test_saved_logits_never_replace_the_text(apus, tiny):
    same = tiny / "float" / ".." / "text"
    result = attempt(apus, "score", tiny / "text", "--model", tiny / "float", "--save", same)
    assert_refused(result, "--save")
    assert (tiny / "text").read_text() == TEXT


def test_divergence_from_a_model_or_its_saved_logits(apus, tiny, tmp_path):
    for name in ("float", "4-bit"):
        succeed(apus, "score", tiny / "text", "--model", tiny / name, "--save", tmp_path / name)
    reference, subject = (
        log_softmax(load_file(tmp_path / n)["logits"]) for n in ("float", "4-bit")
    )
    divergences = (np.exp(reference) * (reference - subject)).sum(-1)
    for against in (tmp_path / "float", tiny / "float"):
        score = report(
            apus, "score", tiny / "text", "--model", tiny / "4-bit", "--against", against
        )
        assert score["mean_kl"] == pytest.approx(divergences.mean(), rel=1e-9)
        assert score["max_kl"] == pytest.approx(divergences.max(), rel=1e-9)
        assert score["same_top_token"] == (reference.argmax(-1) == subject.argmax(-1)).mean()


@pytest.mark.parametrize(
    ("tokens", "vocabulary", "metadata", "message"),
    [
        (TEXT.upper(), 300, METADATA, "another text or tokenizer: token 1 differs"),
        (TEXT[:9], 300, METADATA, "holds 9 tokens"),
        (TEXT, 299, METADATA, "tensor logits has shape"),
        (TEXT, 300, {**METADATA, "version": "2"}, "is not version 1"),
        (TEXT, 300, {"format": "pt"}, "was not written by"),
    ],
)
def test_unsuitable_logits_are_refused(apus, tiny, tmp_path, tokens, vocabulary, metadata, message):
    logits = np.zeros((len(tokens), vocabulary), np.float32)
    saved = save_logits(tmp_path / "saved", list(tokens.encode()), logits, metadata)
    result = run(apus, "score", tiny / "text", "--model", tiny / "float", "--against", saved)
    assert result.returncode == 1
    assert message in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(("text", "message"), [(b"", "2 tokens or more"), (b"caf\xe9", "UTF-8")])
def test_unsuitable_texts_are_refused(apus, tiny, tmp_path, text, message):
    (tmp_path / "text").write_bytes(text)
    result = run(apus, "score", tmp_path / "text", "--model", tiny / "float")
    assert result.returncode == 1
    assert message in result.stderr.splitlines()[-1]


@pytest.mark.plain_only
def test_the_logit_hash_follows_the_model_and_not_the_schedule(apus, tiny):
    def bench(model, *flags):
        sizes = ("--prompt-tokens", 70, "--decode-tokens", 5, "--repeat", 2, "--mem-limit", 32)
        return report(apus, "bench", "--model", tiny / model, *sizes, *flags)

    plain = bench("4-bit")
    assert (plain["prefill"]["tokens"], plain["decode"]["tokens"]) == (70, 5)
    for flags in (("--prefill-size", 1), ("--prefill-size", 7, "--threads", 3)):
        assert bench("4-bit", *flags)["logit_hash"] == plain["logit_hash"]
    portable = bench("4-bit", "--isa", "portable", "--threads", 1)
    assert (portable["device"], portable["logit_hash"]) == (
        "portable, 1 thread",
        plain["logit_hash"],
    )
    assert bench("float")["logit_hash"] != plain["logit_hash"]
    assert bench("4-bit", "--kv-bits", 32)["logit_hash"] != plain["logit_hash"]


def test_streams_are_totalled_and_sharing_steps_changes_no_bit(apus, tiny):
    def bench(*flags):
        sizes = ("--prompt-tokens", 9, "--decode-tokens", 4, "--repeat", 1, "--mem-limit", 32)
        return report(apus, "bench", "--model", tiny / "4-bit", "--streams", 5, *sizes, *flags)

    shared = bench()
    assert (shared["streams"], shared["prefill"]["tokens"], shared["decode"]["tokens"]) == (
        5,
        45,
        20,
    )
    assert bench("--prefill-size", 1)["logit_hash"] == shared["logit_hash"]


def test_a_benchmark_past_the_context_is_refused(apus, tiny):
    result = run(apus, "bench", "--model", tiny / "float", "--prompt-tokens", 1000)
    assert result.returncode == 1
    assert "do not fit the context of 1024" in result.stderr
