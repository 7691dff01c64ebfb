"""Scores a real Llama on real text, against float32 arithmetic on the same weights."""

import json
from pathlib import Path

import llama_oracle
import numpy as np
import pytest
from commands import succeed
from safetensors.numpy import save_file

LICENCE = Path("/usr/share/common-licenses/GPL-3")
METADATA = {"format": "apus-logits", "version": "1"}
TOKENS = 512


def save_logits(path, tokens, logits, metadata=METADATA):
    tensors = {"tokens": np.array(tokens, np.uint32), "window": np.array([len(tokens)], np.uint32)}
    save_file({**tensors, "logits": logits}, path, metadata)
    return path


def score_against_oracle(apus, source, bits, scratch, *flags):
    """The report of `apus score`, after quantizing unless `bits` is None."""
    if not LICENCE.exists():
        pytest.skip(f"{LICENCE} is the text to score")
    text = scratch / "text"
    text.write_text(LICENCE.read_text()[3000:])
    tokens = llama_oracle.encode(source, text.read_text())[:TOKENS]
    model = scratch / "model" if bits else source
    if bits:
        succeed(apus, "quantize", "--model", source, "--bits", bits, "--out", model)
    oracle = save_logits(scratch / "oracle", tokens, llama_oracle.logits(model, tokens))
    words = ("score", text, "--model", model, "--max-tokens", TOKENS, "--against", oracle, "--json")
    return json.loads(succeed(apus, *words, *flags).stdout)
