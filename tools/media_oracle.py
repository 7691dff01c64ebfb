"""Remakes what transformers' processors make of the files in tests/python/media_files.py.

Images must match to the bit, so only their hashes are kept.
"""

import base64
import hashlib
import io
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from safetensors.numpy import save_file
from transformers import Gemma4AudioFeatureExtractor, Gemma4ImageProcessor, Qwen2VLImageProcessor
from transformers.audio_utils import load_audio

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "python"))

import media_files


def process_image(config: dict[str, Any], settings: dict[str, Any], file: bytes) -> str:
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if config["model_type"] == "gemma4":
        output = Gemma4ImageProcessor(**settings)([image], return_tensors="pt")
        positions = output["image_position_ids"][0]
        width, height = (positions.max(dim=0).values + 1).tolist()
        rows = output["pixel_values"][0, : width * height]
    else:
        output = Qwen2VLImageProcessor(**settings)([image], return_tensors="pt")
        _, height, width = output["image_grid_thw"][0].tolist()
        rows = output["pixel_values"]
    return f"{height}x{width} {hashlib.sha256(rows.numpy().tobytes()).hexdigest()[:12]}"


def process_clip(settings: dict[str, Any], file: bytes) -> Any:
    samples = load_audio(base64.b64encode(file).decode(), backend="soundfile")
    output = Gemma4AudioFeatureExtractor(**settings)([samples], return_tensors="np")
    return output["input_features"][0][output["input_features_mask"][0]]


def main() -> None:
    images = media_files.images()
    hashes = {
        processor: {name: process_image(config, settings, file) for name, file in images.items()}
        for processor, (config, settings) in media_files.IMAGE_PROCESSORS.items()
    }
    (media_files.EXPECTED / "images.json").write_text(json.dumps(hashes, indent=1) + "\n")
    media_files.write_lossy_clips()
    tensors = {}
    for processor, settings in media_files.AUDIO_PROCESSORS.items():
        for name, file in media_files.clips().items():
            frames = process_clip(settings, file)
            tensors[f"{processor}/{name}"] = frames[:: -media_files.FRAME_STRIDE].copy()
            tensors[f"{processor}/{name}/count"] = np.array([len(frames)])
    save_file(tensors, media_files.EXPECTED / "clips.safetensors")


if __name__ == "__main__":
    main()
