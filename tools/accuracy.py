"""Measures the KL divergence of Apus from float32 transformers on the same weights.

A float checkpoint is scored as it is, and again after `apus quantize` at 8 and at 4 bits, when
transformers gets the weights that MLX decodes from that output.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
import torch
from huggingface_hub import snapshot_download
from safetensors.numpy import save_file
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

GROUP_SIZE = 64


def decoded_weights(folder: Path, bits: int) -> dict[str, Any]:
    stored: dict[str, Any] = {}
    for shard in folder.glob("*.safetensors"):
        loaded: Any = mx.load(str(shard))
        stored |= loaded
    weights = {}
    for module in (name.removesuffix(".scales") for name in stored if name.endswith(".scales")):
        scales, biases = (
            stored[f"{module}.{part}"].astype(mx.float32) for part in ("scales", "biases")
        )
        values = mx.dequantize(stored[f"{module}.weight"], scales, biases, GROUP_SIZE, bits)
        weights[f"{module}.weight"] = torch.from_numpy(np.array(values))
    return weights


def save_oracle(source: Path, replaced: dict[str, Any], tokens: list[int], path: Path) -> None:
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    if unknown := model.load_state_dict(replaced, strict=False).unexpected_keys:
        raise SystemExit(f"transformers has no place for {unknown}")
    with torch.no_grad():
        logits = model(torch.tensor([tokens])).logits[0].numpy()
    tensors = {
        "tokens": np.array(tokens, np.uint32),
        "window": np.array([len(tokens)], np.uint32),
        "logits": logits,
    }
    save_file(tensors, path, metadata={"format": "apus-logits", "version": "1"})


def run(*command: object) -> str:
    return subprocess.run(
        [str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--apus", type=Path, default=Path("build/apus"))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, default=Path("/usr/share/common-licenses/GPL-3"))
    parser.add_argument("--skip", type=int, default=3000, help="characters to leave out")
    parser.add_argument("--tokens", type=int, default=512)
    args = parser.parse_args()

    source = Path(args.model)
    if not source.is_dir():
        source = Path(
            snapshot_download(args.model, allow_patterns=["*.json", "model*.safetensors"])
        )
    text = args.text.read_text()[args.skip :]
    tokens = Tokenizer.from_file(str(source / "tokenizer.json")).encode(text).ids[: args.tokens]
    rows = ["| Weights | Mean KL | Perplexity | In transformers |", "|---|---|---|---|"]
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "text").write_text(text)
        for bits in (None, 8, 4):
            model = scratch / f"{bits}-bit" if bits else source
            if bits:
                run(args.apus, "quantize", "--model", source, "--bits", bits, "--out", model)
            oracle = scratch / "oracle.safetensors"
            save_oracle(source, decoded_weights(model, bits) if bits else {}, tokens, oracle)
            flags = ("--model", model, "--max-tokens", len(tokens), "--against", oracle, "--json")
            score = json.loads(run(args.apus, "score", scratch / "text", *flags))
            label = f"{bits} bits" if bits else "as published"
            perplexities = f"{score['perplexity']:.4f} | {score['reference_perplexity']:.4f}"
            rows.append(f"| {label} | {score['mean_kl']:.2g} | {perplexities} |")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
