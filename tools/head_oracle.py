"""Trains the tiny models and heads of tests/python/tiny_heads.py, and records their drafts.

A head with random weights never guesses right, so a miswired one would look the same. This teaches
each model a small language and each head to imitate its model, until some drafts are accepted and
some are not. transformers' Gemma4AssistantForCausalLM and mlx-vlm's Qwen3_5MTPDraftModel then
draft, as they should and miswired. It takes about a minute. With --apus it also checks that mlx-vlm
reads the head that this program splits off.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
import torch
import transformers
from mlx_vlm.speculative.drafters.qwen3_5_mtp.config import Qwen3_5MTPConfig
from mlx_vlm.speculative.drafters.qwen3_5_mtp.qwen3_5_mtp import Qwen3_5MTPDraftModel
from tiny_oracle import EAGER, Int8Inputs, build_model
from torch.nn.functional import cross_entropy, rms_norm
from transformers import AutoConfig, AutoModelForCausalLM

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "python"))

import tiny_heads
from tensor_files import Tensor, Tensors, read_folder, write_file
from tiny_heads import ARRAYS, DEPTH, LEARNED_STEP, PAIRS, RECORDS, ROUNDS, WINDOW, Pair

TARGET_STEPS = 350
ASSISTANT_STEPS = 100
QWEN_HEAD_STEPS = 190
BATCH = (12, 48)
# These stay as drawn, which keeps the recorded file small.
FROZEN = ("embed_tokens", "lm_head", "experts.", "linear_attn.in_proj_z")
MISWIRINGS = ("swapped", "before_norm", "position")
SEEDS = 3  # Prompts for each count of accepted drafts.

Parameters = dict[str, Any]
# From the tokens so far, the newest included, and a miswiring or "": each draft's logits.
Drafter = Callable[[list[int], str], Any]


def floats(tensors: Tensors) -> dict[str, Any]:
    return {n: t.stored if t.dtype == "I64" else t.floats() for n, t in tensors.items()}


def train(parameters: Parameters, loss_of: Callable[[Any], Any], steps: int) -> dict[str, Any]:
    """Returns what it added to each weight, in units of LEARNED_STEP."""
    free = {n: p for n, p in parameters.items() if not any(word in n for word in FROZEN)}
    before = {name: parameter.detach().clone() for name, parameter in free.items()}
    optimizer = torch.optim.Adam(free.values(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, steps)
    random = np.random.RandomState(1000)
    for _ in range(steps):
        optimizer.zero_grad()
        loss_of(torch.tensor(tiny_heads.speak(random, *BATCH))).backward()
        optimizer.step()
        schedule.step()
    return {n: ((p.detach() - before[n]) / LEARNED_STEP).round().numpy() for n, p in free.items()}


def train_target(model: Any) -> dict[str, Any]:
    def loss_of(tokens: Any) -> Any:
        logits = model(tokens, use_cache=False).logits
        return cross_entropy(logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten())

    return train(dict(model.named_parameters()), loss_of, TARGET_STEPS)


def imitation(logits: Any, wanted: Any) -> Any:
    return cross_entropy(logits.flatten(0, 1), wanted.argmax(-1).flatten())


def build_assistant(pair: Pair, weights: dict[str, Any]) -> Any:
    config = AutoConfig.for_model(**json.loads(json.dumps(pair.assistant)))
    assistant = AutoModelForCausalLM.from_config(config, **EAGER)
    state = {name: torch.tensor(values) for name, values in weights.items()}
    assistant.load_state_dict(state | {"lm_head.weight": state["model.embed_tokens.weight"]})
    return assistant.eval()


def train_assistant(target: Any, assistant: Any) -> dict[str, Any]:
    """Every position drafts twice at once, with masks for the cache that each would have seen."""
    length = BATCH[1] - 2
    positions = torch.arange(1, length + 1)
    age = positions[:, None] - torch.arange(BATCH[1])
    seen = {"full_attention": age > 0, "sliding_attention": (age > 0) & (age <= WINDOW)}
    masks = {kind: torch.where(mask, 0, -1e9)[None, None] for kind, mask in seen.items()}

    def loss_of(tokens: Any) -> Any:
        with torch.no_grad():
            past = target.model(tokens, use_cache=False, return_shared_kv_states=True)
            embedded = target.model.embed_tokens(tokens)
            wanted = target.lm_head(past.last_hidden_state)
        hidden, loss = past.last_hidden_state[:, :length], 0
        for first in (1, 2):
            joined = torch.cat([embedded[:, first : first + length], hidden], -1)
            own = assistant.model(
                inputs_embeds=assistant.pre_projection(joined),
                attention_mask=masks,
                position_ids=positions[None],
                shared_kv_states=past.shared_kv_states,
                use_cache=False,
            ).last_hidden_state
            loss += imitation(assistant.lm_head(own), wanted[:, first : first + length])
            hidden = assistant.post_projection(own)
        return loss

    return train(dict(assistant.named_parameters()), loss_of, ASSISTANT_STEPS)


def train_qwen_head(pair: Pair, target: Any, weights: dict[str, Any]) -> dict[str, Any]:
    """transformers has no such head, so this is a model of one layer behind a projection."""
    entry = {n: torch.tensor(v, requires_grad=True) for n, v in weights.items() if "fc" in n}
    inner = {n.replace("mtp.", "model."): v for n, v in weights.items() if n not in entry}
    lent = {n: p.detach().numpy() for n, p in target.named_parameters() if "layers" not in n}
    layer = build_model(tiny_heads.head_layers(pair), lent | inner)

    def normed(values: Any, name: str) -> Any:
        weight = 1 + entry[f"mtp.pre_fc_norm_{name}.weight"]
        return rms_norm(values, weight.shape, weight, pair.target["rms_norm_eps"])

    def loss_of(tokens: Any) -> Any:
        with torch.no_grad():
            hidden = target.model(tokens, use_cache=False).last_hidden_state
            embedded, wanted = target.model.embed_tokens(tokens), target.lm_head(hidden)
        loss = 0
        for first in (1, 2):
            halves = [normed(embedded[:, first:], "embedding"), normed(hidden[:, :-1], "hidden")]
            joined = torch.cat(halves, -1) @ entry["mtp.fc.weight"].T
            hidden = layer.model(inputs_embeds=joined, use_cache=False).last_hidden_state
            loss += imitation(layer.lm_head(hidden), wanted[:, first:])
        return loss

    own = {n.replace("model.", "mtp."): p for n, p in layer.named_parameters()}
    return train(entry | own, loss_of, QWEN_HEAD_STEPS)


def train_pair(pair: Pair) -> Tensors:
    learned: Tensors = {}

    def current(part: str) -> dict[str, Any]:
        return floats(tiny_heads.weights(pair, part, learned=learned))

    def keep(part: str, added: dict[str, Any]) -> None:
        for name, steps in added.items():
            learned[f"{pair.name} {part} {name}"] = Tensor.of(steps.clip(-127, 127), "I8")

    keep("target", train_target(build_model(pair.target, current("target"))))
    target = build_model(pair.target, current("target"))
    if pair.assistant:
        keep("head", train_assistant(target, build_assistant(pair, current("head"))))
    else:
        keep("head", train_qwen_head(pair, target, current("head")))
    return learned


def run_target(target: Any, tokens: list[int], miswiring: str) -> tuple[Any, Any]:
    """Its outputs, and the hidden states that a head is given."""
    inputs = []
    hook = target.model.norm.register_forward_pre_hook(lambda _, given: inputs.append(given[0]))
    past = target.model(torch.tensor([tokens]), use_cache=False, return_shared_kv_states=True)
    hook.remove()
    return past, inputs[0] if miswiring == "before_norm" else past.last_hidden_state


def assistant_drafter(target: Any, assistant: Any) -> Drafter:
    """As transformers' candidate generator, with the window that its cache has in decoding."""

    def draft(tokens: list[int], miswiring: str) -> Any:
        past, hidden = run_target(target, tokens[:-1], miswiring)
        cache = {kind: past.shared_kv_states[kind] for kind in set(target.config.layer_types)}
        cache["sliding_attention"] = [part[:, :, -WINDOW:] for part in cache["sliding_attention"]]
        position = torch.tensor([[len(tokens) - 1 - (miswiring == "position")]])
        token, hidden, rows = torch.tensor([tokens[-1:]]), hidden[:, -1:], []
        for _ in range(DEPTH):
            halves = [target.model.embed_tokens(token), hidden]
            joined = torch.cat(halves[:: -1 if miswiring == "swapped" else 1], -1)
            out = assistant(inputs_embeds=joined, position_ids=position, shared_kv_states=cache)
            token, hidden = out.logits.argmax(-1), out.last_hidden_state
            row = out.logits[0, 0]
            if assistant.masked_embedding:  # It gives the masked tokens the least logit, less 1.
                row = row.masked_fill(row == row.min(), -np.inf)
            rows.append(row.numpy())
        return np.array(rows)

    return draft


def load_qwen_head(config: Any, weights: dict[str, Any]) -> Any:
    head = Qwen3_5MTPDraftModel(Qwen3_5MTPConfig.from_dict(json.loads(json.dumps(config))))
    if recipe := config.get("quantization"):
        for module in [name[: -len(".scales")] for name in weights if name.endswith(".scales")]:
            parts = [mx.array(weights.pop(f"{module}.{p}")) for p in ("weight", "scales", "biases")]
            bits = recipe.get(module, recipe)["bits"]
            weights[f"{module}.weight"] = mx.dequantize(*parts, 64, bits)
    head.load_weights(list(head.sanitize({n: mx.array(v) for n, v in weights.items()}).items()))
    return head


def qwen_drafter(target: Any, head: Any) -> Drafter:
    table = mx.array(target.model.embed_tokens.weight.numpy())
    output = mx.array(target.lm_head.weight.numpy())
    head._input_embed = lambda tokens: table[tokens]
    head._lm_head_fn = lambda hidden: hidden @ output.T
    entry = head.fc.weight

    def draft(tokens: list[int], miswiring: str) -> Any:
        hidden = mx.array(run_target(target, tokens[:-1], miswiring)[1].numpy())
        head.fc.weight = mx.roll(entry, entry.shape[0], 1) if miswiring == "swapped" else entry
        head._cache = head.make_cache()
        head.prefill_from_target_hidden(
            mx.array([tokens[:-1]]), hidden, tokens[-1], None, greedy=True
        )
        head._next_position += miswiring == "position"
        hidden, rows = head._seed_hidden, []
        for _ in range(DEPTH):
            logits = head._lm_head_fn(hidden)
            rows.append(np.array(logits[0, 0]))
            hidden = head._forward_token(mx.argmax(logits, -1), hidden, mx.int32)
        return np.array(rows)

    return draft


def continue_greedily(target: Any, tokens: list[int], count: int) -> list[int]:
    text, new, cache = list(tokens), tokens, None
    for _ in range(count):
        out = target(torch.tensor([new]), past_key_values=cache, use_cache=True)
        new, cache = [int(out.logits[0, -1].argmax())], out.past_key_values
        text += new
    return text


def speculate(drafter: Drafter, text: list[int], miswiring: str) -> list[dict[str, Any]]:
    """The rounds that produce a text's tokens after the prompt."""
    length, rounds = tiny_heads.PROMPT_TOKENS + 1, []
    for _ in range(ROUNDS):
        drafts = drafter(text[:length], miswiring).argmax(-1).tolist()
        accepted = int(np.cumprod(np.equal(drafts, text[length : length + DEPTH])).sum())
        rounds.append({"drafts": drafts, "accepted": accepted})
        length += accepted + 1
    return rounds


def greedy_texts(pair: Pair, target: Any) -> list[list[int]]:
    new_tokens = ROUNDS * (DEPTH + 1) if pair.trained else 1
    prompts = [pair.prompt(seed=seed) for seed in range(SEEDS if pair.trained else 1)]
    return [continue_greedily(target, prompt, new_tokens) for prompt in prompts]


def record_drafts(pair: Pair, target: Any, drafter: Drafter) -> tuple[dict[str, Any], Any]:
    texts = greedy_texts(pair, target)
    start = texts[0][: tiny_heads.PROMPT_TOKENS + 1]
    logits = drafter(start, "")
    record: dict[str, Any] = {"miswired": {}}
    for miswiring in MISWIRINGS:
        wrong = drafter(start, miswiring)
        both = np.isfinite(logits) & np.isfinite(wrong)
        record["miswired"][miswiring] = {"error": float(abs(logits[both] - wrong[both]).max())}
        if pair.trained:
            rounds = [one for text in texts for one in speculate(drafter, text, miswiring)]
            record["miswired"][miswiring]["accepted"] = sum(one["accepted"] for one in rounds)
    if pair.trained:
        record["rounds"] = [speculate(drafter, text, "") for text in texts]
    return record, logits


class AssistantInt8Inputs(Int8Inputs):
    def __init__(self, assistant: Any) -> None:
        matrices = [weight for weight in assistant.parameters() if weight.ndim > 1]
        self.group_sizes = {matrix.untyped_storage().data_ptr(): 64 for matrix in matrices}


def record_qat(pair: Pair, target: Any, learned: Tensors) -> tuple[dict[str, Any], Any]:
    """Also how far rounding the activations, as the CPU does, moves the first draft's logits."""
    _, stored = tiny_heads.quantized({}, tiny_heads.weights(pair, "head", "BF16", learned), 4)
    weights = floats(stored)
    for module in [name[: -len(".scales")] for name in stored if name.endswith(".scales")]:
        scales, biases = (mx.array(weights.pop(f"{module}.{p}")) for p in ("scales", "biases"))
        codes = mx.array(stored[f"{module}.weight"].stored)
        weights[f"{module}.weight"] = np.array(mx.dequantize(codes, scales, biases, 64, 4))
    assistant = build_assistant(pair, weights)
    drafter = assistant_drafter(target, assistant)
    start = continue_greedily(target, pair.prompt(), 1)
    logits = drafter(start, "")
    with AssistantInt8Inputs(assistant):
        errors = drafter(start, "")[0] - logits[0]
    return {"int8_error": float(np.sqrt(np.mean(errors**2)))}, logits


def check_apus(apus: Path, pair: Pair, target: Any, logits: Any) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        model, _ = tiny_heads.write_pair(pair, Path(scratch))
        out = Path(scratch) / "split"
        flags = ["--mtp", "--bits", "8", "--model", str(model), "--out", str(out)]
        subprocess.run([apus, "quantize", *flags], check=True)
        config = json.loads((out / "config.json").read_text())
        head = load_qwen_head(config, {n: t.stored for n, t in read_folder(out).items()})
    first = qwen_drafter(target, head)(continue_greedily(target, pair.prompt(), 1), "")[0]
    assert abs(first - logits[0]).max() < 0.2


def build_target(pair: Pair, learned: Tensors) -> Any:
    target = build_model(pair.target, floats(tiny_heads.weights(pair, "target", learned=learned)))
    return target.requires_grad_(False)


def build_drafter(pair: Pair, target: Any, learned: Tensors) -> Drafter:
    weights = floats(tiny_heads.weights(pair, "head", learned=learned))
    if pair.assistant:
        return assistant_drafter(target, build_assistant(pair, weights))
    return qwen_drafter(target, load_qwen_head({"text_config": pair.target}, weights))


def weaken(pair: Pair, learned: Tensors) -> Tensors:
    """Takes back some of what a head learned, until its rounds end in every possible way."""
    target = build_target(pair, learned)
    texts = greedy_texts(pair, target)
    for share in np.arange(1, 0.3, -0.05):
        kept = learned | {
            name: Tensor.of((steps.floats() * share).round(), "I8")
            for name, steps in learned.items()
            if name.startswith(f"{pair.name} head ")
        }
        drafter = build_drafter(pair, target, kept)
        counts = [one["accepted"] for text in texts for one in speculate(drafter, text, "")]
        if np.bincount(counts, minlength=DEPTH + 1).min() > 0:
            return kept
    sys.exit(f"{pair.name}: no share of the training gives mixed rounds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--apus", type=Path, help="the program whose output mlx-vlm must load")
    apus = parser.parse_args().apus
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)

    arrays: Tensors = {}
    for pair in PAIRS.values():
        arrays |= train_pair(pair) if pair.trained else {}
    torch.set_grad_enabled(False)
    records, logits = {}, {}
    for name, pair in PAIRS.items():
        arrays = weaken(pair, arrays) if pair.trained else arrays
        write_file(ARRAYS, arrays)
        target = build_target(pair, arrays)
        drafter = build_drafter(pair, target, arrays)
        records[name], logits[name] = record_drafts(pair, target, drafter)
        if pair.trained and pair.assistant:
            records[f"{name}-qat"], logits[f"{name}-qat"] = record_qat(pair, target, arrays)
        elif pair.trained and apus:
            check_apus(apus, pair, target, logits[name])
        accepted = [one["accepted"] for rounds in records[name].get("rounds", []) for one in rounds]
        print(name, accepted, records[name]["miswired"], flush=True)
    lines = [f"{json.dumps(name)}: {json.dumps(record)}" for name, record in records.items()]
    RECORDS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    write_file(ARRAYS, arrays | {f"{n} logits": Tensor("F32", v) for n, v in logits.items()})


if __name__ == "__main__":
    main()
