"""Records another engine's logprobs, for `apus verify --against FILE`.

The engine answers one long question greedily, and the likeliest tokens at each step are kept. The
script stands alone, so it can be copied to the machine that has mlx-lm or transformers.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from numpy.typing import NDArray

TOP_TOKENS = 20
PREFILL_SIZE = 256
QUESTION = "\n\nExplain the text above to a beginner, at length."


@dataclass
class Engine:
    tokenizer: Any
    # Appends tokens to the one sequence, and gives the logits after the last.
    step: Callable[[list[int]], NDArray[np.float32]]


def load_mlx(name: str, exact: bool) -> Engine:
    import mlx.core as mx
    from mlx_lm import load
    from mlx_lm.models.cache import make_prompt_cache

    loaded: Any = load(name)
    model, tokenizer = loaded
    if exact:
        model.set_dtype(mx.float32)
    cache = make_prompt_cache(model)

    def step(tokens: list[int]) -> NDArray[np.float32]:
        return np.array(model(mx.array([tokens]), cache=cache)[0, -1].astype(mx.float32))

    return Engine(tokenizer, step)


def load_transformers(name: str, exact: bool) -> Engine:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32 if exact else "auto")
    cache = None

    def step(tokens: list[int]) -> NDArray[np.float32]:
        nonlocal cache
        with torch.no_grad():
            output = model(torch.tensor([tokens]), past_key_values=cache, use_cache=True)
        cache = output.past_key_values
        return np.array(output.logits[0, -1].float().numpy())

    return Engine(AutoTokenizer.from_pretrained(name), step)


ENGINES = {"mlx-lm": load_mlx, "transformers": load_transformers}


def make_prompt(tokenizer: Any, text: str, length: int) -> list[int]:
    """A question about the text's first `length` tokens, in the chat template if there is one."""
    passage = tokenizer.decode(tokenizer.encode(text, add_special_tokens=False)[:length])
    if not tokenizer.chat_template:
        return list(tokenizer.encode(passage))
    messages = [{"role": "user", "content": passage + QUESTION}]
    rendered = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    return list(tokenizer.encode(rendered, add_special_tokens=False))


def likeliest(logits: NDArray[np.float32]) -> list[tuple[int, float]]:
    shifted = logits.astype(np.float64) - logits.max()
    logprobs = shifted - np.log(np.exp(shifted).sum())
    order = np.argsort(-logprobs, kind="stable")[:TOP_TOKENS]
    return [(int(token), round(float(logprobs[token]), 7)) for token in order]


def record(engine: Engine, prompt: list[int], length: int) -> dict[str, Any]:
    for start in range(0, len(prompt), PREFILL_SIZE):
        logits = engine.step(prompt[start : start + PREFILL_SIZE])
    rows = [likeliest(logits)]
    while len(rows) < length:
        rows.append(likeliest(engine.step([rows[-1][0][0]])))
    reply = [row[0][0] for row in rows]
    return {"vocabulary": len(logits), "prompt": prompt, "reply": reply, "top_logprobs": rows}


def count(word: str) -> int:
    if int(word) < 1:
        raise ValueError(word)
    return int(word)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=ENGINES, required=True)
    parser.add_argument("--model", required=True, help="a folder, or a Hugging Face id")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--file", type=Path, help="the text (default: from Python's manual)")
    parser.add_argument("--prompt-tokens", type=count, default=1100, help="the most of that text")
    parser.add_argument("--max-tokens", type=count, default=64, help="tokens in the reply")
    parser.add_argument("--float32", action="store_true", help="compute in float32")
    args = parser.parse_args()

    text = args.file.read_text(encoding="utf-8") if args.file else topics["execmodel"]
    engine = ENGINES[args.engine](args.model, args.float32)
    prompt = make_prompt(engine.tokenizer, text, args.prompt_tokens)
    if not prompt:
        parser.error("the text is empty")
    header = {
        "format": "apus-logprobs",
        "version": 1,
        "engine": f"{args.engine} {version(args.engine)}",
        "model": args.model,
    }
    args.out.write_text(json.dumps(header | record(engine, prompt, args.max_tokens)) + "\n")


if __name__ == "__main__":
    main()
