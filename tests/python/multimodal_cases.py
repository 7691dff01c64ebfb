"""Tiny checkpoints that take images and clips, and the conversations that the tests hold.

tools/multimodal_oracle.py records what transformers and mlx-vlm answer.
"""

import base64
import io
import json
import struct
import wave
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tiny_models
import tiny_towers
from tiny_audio import audio_config
from tiny_cases import GEMMA_DENSE, GEMMA_E2B, GEMMA_MOE, QWEN_DENSE, QWEN_MOE
from tiny_families import Config
from tiny_towers import TowerCase, gemma_vision, qwen_vision
from tokenizers import Tokenizer

LOGPROBS = Path(__file__).parent / "expected" / "multimodal.safetensors"
CONVERSIONS = LOGPROBS.with_suffix(".json")  # The settings that mlx-vlm's converter wrote.
# Every reply is this token, so that a near tie cannot lead two programs apart.
REPLY_TOKEN, REPLY_LENGTH = 64, 3
SAMPLE_RATE = 16000

# The names of ids 290 and up, as in tiny_towers.
GEMMA_MARKS = {
    "image_token": "<|image|>",
    "boi_token": "<|image>",
    "eoi_token": "<image|>",
    "audio_token": "<|audio|>",
    "video_token": "<|video|>",
    "boa_token": "<|audio>",
    "eoa_token": "<audio|>",
}
AUDIO_TOKENS = {"boa_token_id": 295, "eoa_token_id": 296, "eoa_token_index": 296}
QWEN_MARKS = {
    "image_token": "<|image_pad|>",
    "vision_bos_token": "<|vision_start|>",
    "vision_eos_token": "<|vision_end|>",
    "audio_token": "<|audio_pad|>",
    "video_token": "<|video_pad|>",
}
TEMPLATE = (
    "{% for message in messages %}<|turn>{{ message.role }}\n"
    "{% if message.content is string %}{{ message.content }}{% else %}"
    "{% for part in message.content %}"
    "{% if part.type == 'text' %}{{ part.text }}{% elif 'audio' in part.type %}<|audio|>"
    "{% else %}IMAGE{% endif %}{% endfor %}{% endif %}<turn|>{% endfor %}"
    "{% if add_generation_prompt %}<|turn>assistant\n{% endif %}"
)

# Sixteen pairs, of which the rows and the columns get unequal shares.
WIDE_ROPE = {"partial_rotary_factor": 0.5, "mrope_section": [8, 5, 3]}
QWEN_WIDE = QWEN_MOE | {"head_dim": 64, "rope_parameters": QWEN_MOE["rope_parameters"] | WIDE_ROPE}
GEMMA_VISION = gemma_vision(32, 32, 1, 32, num_hidden_layers=1, rms_norm_eps=1e-6)
GEMMA_CLIPPED = GEMMA_VISION | {"use_clipped_linears": True}
# The windows of the first are shorter than an image, and those of the second longer.
CASES = [
    TowerCase("gemma-moe", GEMMA_MOE, GEMMA_VISION | {"standardize": True}, "BF16", ()),
    TowerCase("gemma-dense", GEMMA_DENSE, GEMMA_VISION, "F32", ()),
    TowerCase("gemma-e2b", GEMMA_E2B, GEMMA_CLIPPED, "F32", (), audio_config(32, 2, (128, 4))),
    TowerCase("qwen", QWEN_DENSE, qwen_vision(QWEN_DENSE, 32, 32, 1), "F32", ()),
    TowerCase("qwen-moe", QWEN_WIDE, qwen_vision(QWEN_WIDE, 32, 32, 1), "BF16", ()),
]
BY_NAME = {case.name: case for case in CASES}


@dataclass(frozen=True)
class Picture:
    width: int
    height: int
    seed: int = 0

    def file(self) -> bytes:
        """A PNG of noise in blocks, which shrinking does not turn grey."""
        block = max(1, min(self.width, self.height) // 8)
        shape = (self.height // block + 1, self.width // block + 1, 3)
        blocks = np.random.RandomState(self.seed).randint(256, size=shape).astype(np.uint8)
        pixels = blocks.repeat(block, 0).repeat(block, 1)[: self.height, : self.width]
        rows = np.pad(pixels.reshape(self.height, -1), ((0, 0), (1, 0)))
        header = struct.pack(">IIBBBBB", self.width, self.height, 8, 2, 0, 0, 0)
        chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes(), 1), b"IEND"]
        framed = (struct.pack(">I", len(c) - 4) + c + zlib.crc32(c).to_bytes(4) for c in chunks)
        return b"\x89PNG\r\n\x1a\n" + b"".join(framed)

    def part(self) -> dict[str, Any]:
        url = f"data:image/png;base64,{base64.b64encode(self.file()).decode()}"
        return {"type": "image_url", "image_url": {"url": url}}


@dataclass(frozen=True)
class Clip:
    seconds: float
    seed: int = 0

    def file(self) -> bytes:
        """A WAV of a rising tone in noise."""
        times = np.arange(round(self.seconds * SAMPLE_RATE)) / SAMPLE_RATE
        noise = np.random.RandomState(self.seed).uniform(-1, 1, len(times))
        samples = 6000 * (np.sin(5000 * times * (1 + times)) + noise * (1.2 + np.sin(20 * times)))
        file = io.BytesIO()
        with wave.open(file, "wb") as writer:
            writer.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            writer.writeframes(samples.astype("<i2").tobytes())
        return file.getvalue()

    def part(self) -> dict[str, Any]:
        data = base64.b64encode(self.file()).decode()
        return {"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}


# The parts of each message. The user and the assistant take turns.
Conversation = list[list[str | Picture | Clip]]

CONVERSATIONS: dict[str, Conversation] = {
    "square": [["Here is a picture:", Picture(64, 64), "What is it?"]],
    "wide": [[Picture(333, 61, 1), "And this?"]],
    # mlx-vlm resizes with Pillow, and transformers with torchvision. Neither resizes these.
    "unscaled": [[Picture(120, 72, 5), "or", Picture(72, 120, 6), "?"]],
    "several": [
        ["Compare", Picture(23, 150, 2), Picture(7, 5, 3)],
        ["One is tall."],
        [Picture(90, 120, 4), "Which is this like?"],
    ],
}


WITH_AUDIO: dict[str, Conversation] = {
    # mlx-vlm counts a clip's tokens by its duration, which agrees with the frames at this one.
    "clip": [["Listen:", Clip(1.36), "What is it?"]],
    "mixed": [[Clip(0.113, 1), Picture(120, 72, 5), "and", Clip(2.5, 2)]],
}


def conversations_for(case: TowerCase) -> dict[str, Conversation]:
    return CONVERSATIONS | (WITH_AUDIO if case.audio else {})


def role_of(index: int) -> str:
    return "assistant" if index % 2 else "user"


def messages_of(conversation: Conversation) -> list[dict[str, Any]]:
    """In OpenAI's form."""
    return [
        {
            "role": role_of(index),
            "content": [
                {"type": "text", "text": p} if isinstance(p, str) else p.part() for p in parts
            ],
        }
        for index, parts in enumerate(conversation)
    ]


def write_tokenizer(case: TowerCase, folder: Path) -> None:
    marks = GEMMA_MARKS if case.is_gemma else QWEN_MARKS
    spare = [f"<spare{id}>" for id in range(259, 290)]
    tiny_models.write_tokenizer(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(["<pad>", "<|turn>", "<turn|>", *spare, *marks.values()])
    tokenizer.save(str(folder / "tokenizer.json"))
    image = "<|image|>" if case.is_gemma else "<|vision_start|><|image_pad|><|vision_end|>"
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": "<turn|>",
        "pad_token": "<pad>",
        "model_specific_special_tokens": marks,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "chat_template.jinja").write_text(TEMPLATE.replace("IMAGE", image))


def processor_files(case: TowerCase) -> dict[str, Config]:
    """Each family has the file that its published checkpoints have."""
    if case.is_gemma:
        images = {"image_processor_type": "Gemma4ImageProcessor", "max_soft_tokens": 70}
        settings = {
            "processor_class": "Gemma4Processor",
            "image_processor": images | {"patch_size": 4},
            "video_processor": {"video_processor_type": "Gemma4VideoProcessor"},
            "feature_extractor": {"feature_extractor_type": "Gemma4AudioFeatureExtractor"},
        }
        return {"processor_config.json": settings}
    images = {
        "processor_class": "Qwen3VLProcessor",
        "image_processor_type": "Qwen2VLImageProcessor",
        "patch_size": 4,
        "merge_size": 2,
        "temporal_patch_size": 2,
        "size": {"shortest_edge": 16 * 16, "longest_edge": 96 * 96},
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
    }
    return {"preprocessor_config.json": images}


def write(case: TowerCase, folder: Path, converted: dict[str, Config] | None = None) -> Path:
    """`converted` has the files of settings that go with mlx-vlm's tensors."""
    tiny_towers.write(case, folder, by_mlx=converted is not None)
    write_tokenizer(case, folder)
    config = tiny_towers.config_of(case) | (AUDIO_TOKENS if case.audio else {})
    for name, settings in (converted or processor_files(case) | {"config.json": config}).items():
        (folder / name).write_text(json.dumps(settings))
    return folder
