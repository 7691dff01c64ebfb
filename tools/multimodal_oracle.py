"""Remakes the expected logprobs of the conversations in tests/python/multimodal_cases.py.

Float32 transformers answers each one, from the encoded files. mlx-vlm then converts each float32
checkpoint and answers too. Where the two agree its answers are kept, with the settings it wrote.
"""

import contextlib
import importlib
import io
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
import soundfile
import torch
import transformers
from numpy.typing import NDArray
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "python"))

import multimodal_cases as cases
import tiny_towers
from multimodal_cases import REPLY_LENGTH, REPLY_TOKEN, Clip, Conversation, Picture
from tensor_files import Tensor, Tensors, digest, read_folder, write_file
from tiny_towers import TowerCase

EAGER = {"dtype": torch.float32, "attn_implementation": "eager", "experts_implementation": "eager"}
SETTINGS = ("config.json", "processor_config.json", "preprocessor_config.json")
AGREEMENT = 1e-4

Logprobs = NDArray[np.float32]  # [REPLY_LENGTH][vocabulary]
Prompts = dict[str, str]


def mlx_vlm() -> Any:
    """Importing it replaces transformers' processors, so that waits until they have answered."""
    return importlib.import_module("mlx_vlm")


def prompt_of(processor: Any, conversation: Conversation) -> str:
    """With the reply but for its last token."""
    messages = cases.messages_of(conversation)
    prompt = processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    return str(prompt + processor.tokenizer.decode([REPLY_TOKEN] * (REPLY_LENGTH - 1)))


def images_of(conversation: Conversation) -> list[Any]:
    parts = (part for message in conversation for part in message)
    return [Image.open(io.BytesIO(part.file())) for part in parts if isinstance(part, Picture)]


def clips_of(conversation: Conversation) -> list[Any]:
    parts = (part for message in conversation for part in message)
    files = (io.BytesIO(part.file()) for part in parts if isinstance(part, Clip))
    return [soundfile.read(file, dtype="float32")[0] for file in files]


def load_transformers(case: TowerCase, folder: Path) -> Any:
    model, report = AutoModelForImageTextToText.from_pretrained(
        folder, output_loading_info=True, **EAGER
    )
    assert not report["missing_keys"], report
    # Gemma rounds this factor to the type of its weights, which widening them would undo.
    for module in model.modules():
        if hasattr(module, "embed_scale") and case.dtype == "BF16":
            module.embed_scale = module.embed_scale.bfloat16().float()
    return model


def ask_transformers(
    model: Any, processor: Any, prompt: str, conversation: Conversation
) -> Logprobs:
    images, clips = images_of(conversation), clips_of(conversation)
    media = {"images": [images] if images else None, "audio": clips or None}
    with torch.no_grad():
        logits = model(**processor(text=[prompt], return_tensors="pt", **media)).logits
    return np.array(logits[0, -REPLY_LENGTH:].log_softmax(-1).tolist(), np.float32)


def convert(case: TowerCase, source: Path, folder: Path) -> dict[str, Any]:
    with contextlib.redirect_stdout(io.StringIO()):
        mlx_vlm().convert.convert(str(source), str(folder), dtype="float32")
    rebuilt = tiny_towers.all_weights(case, by_mlx=True)
    assert digest(read_folder(folder)) == digest(rebuilt), "the tests' tensors differ"
    paths = (folder / name for name in SETTINGS)
    return {path.name: json.loads(path.read_text()) for path in paths if path.exists()}


def ask_mlx(model: Any, processor: Any, prompt: str, conversation: Conversation) -> Logprobs:
    media = {"images": images_of(conversation) or None, "audio": clips_of(conversation) or None}
    inputs = mlx_vlm().prepare_inputs(processor, prompts=prompt, **media)
    inputs.pop("attention_mask")
    logits = model(inputs.pop("input_ids"), inputs.pop("pixel_values", None), **inputs).logits
    logits = logits[0, -REPLY_LENGTH:]
    return np.array(logits - mx.logsumexp(logits, -1, keepdims=True))


def record_transformers(case: TowerCase, source: Path, prompts: Prompts) -> Tensors:
    model, processor = load_transformers(case, source), AutoProcessor.from_pretrained(source)
    records = {}
    for name, conversation in cases.conversations_for(case).items():
        key = f"{case.name} {name}"
        prompts[key] = prompt_of(processor, conversation)
        records[key] = Tensor("F32", ask_transformers(model, processor, prompts[key], conversation))
    return records


def record_mlx(case: TowerCase, folder: Path, prompts: Prompts, records: Tensors) -> Tensors:
    """Only the answers that agree with transformers'."""
    model, processor = mlx_vlm().load(str(folder))
    answers = {}
    for name, conversation in cases.conversations_for(case).items():
        key = f"{case.name} {name}"
        logprobs = ask_mlx(model, processor, prompts[key], conversation)
        gap = abs(logprobs - records[key].stored).max()
        print(f"{key}: mlx-vlm is within {gap:.1e} of transformers", flush=True)
        if gap < AGREEMENT:
            answers[f"mlx {key}"] = Tensor("F32", logprobs)
    return answers


def record_all(scratch: Path) -> tuple[Tensors, dict[str, Any]]:
    records: Tensors = {}
    prompts: Prompts = {}
    for case in cases.CASES:
        records |= record_transformers(case, cases.write(case, scratch / case.name), prompts)
    conversions = {}
    for case in (case for case in cases.CASES if case.dtype == "F32"):
        folder = scratch / f"mlx-{case.name}"
        settings = convert(case, scratch / case.name, folder)
        if answers := record_mlx(case, folder, prompts, records):
            conversions[case.name] = settings
            records |= answers
    return records, conversions


def main() -> None:
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        records, conversions = record_all(Path(scratch))
    write_file(cases.LOGPROBS, records)
    lines = [f"{json.dumps(name)}: {json.dumps(files)}" for name, files in conversions.items()]
    cases.CONVERSIONS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
