"""Images and clips of every kind, made from seeds, and the processors' settings to read them by."""

import io
import json
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray
from PIL import Image

ORIENTATION = 0x112
Settings = dict[str, Any]


def pixels(width: int, height: int, channels: int = 3, seed: int = 0) -> NDArray[Any]:
    """Gradients under noise, so that any shift, mirror or change of filter shows."""
    noise = np.random.default_rng(seed).integers(0, 96, (height, width, channels))
    y, x, channel = np.ogrid[:height, :width, :channels]
    return np.asarray((x * 3 + y * (channel + 1) + noise) % 256, np.uint8)


def picture(width: int = 97, height: int = 61, mode: str = "RGB", seed: int = 0) -> Image.Image:
    return Image.frombytes(mode, (width, height), pixels(width, height, len(mode), seed).tobytes())


def encode(image: Image.Image, kind: str, orientation: int = 0, **options: Any) -> bytes:
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][ORIENTATION] = orientation
    out = io.BytesIO()
    image.save(out, kind, **options)
    return out.getvalue()


def png_chunk(name: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def raw_png(
    width: int, height: int, depth: int, colour: int, lines: Iterable[Any], interlaced: bool = False
) -> bytes:
    """For the kinds that Pillow does not write."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced)
    data = zlib.compress(b"".join(b"\0" + line.tobytes() for line in lines))
    chunks = png_chunk(b"IHDR", header) + png_chunk(b"IDAT", data) + png_chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


def interlaced_png() -> bytes:
    image = pixels(45, 37)
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    lines = [line for y, x, dy, dx in [*passes, (1, 0, 2, 1)] for line in image[y::dy, x::dx]]
    return raw_png(45, 37, 8, 2, lines, interlaced=True)


def images() -> dict[str, bytes]:
    palette = picture(mode="L").convert("P")
    palette.putpalette(pixels(256, 1).tobytes())
    second = picture(seed=1)
    files = {
        "baseline.jpg": encode(picture(), "JPEG"),
        "full-chroma.jpg": encode(picture(), "JPEG", subsampling=0),
        "progressive.jpg": encode(picture(), "JPEG", progressive=True),
        "grey.jpg": encode(picture(mode="L"), "JPEG"),
        "cmyk.jpg": encode(picture(mode="CMYK"), "JPEG"),
        "alpha.png": encode(picture(256, 256, "RGBA"), "PNG"),
        "grey-alpha.png": encode(picture(mode="LA"), "PNG"),
        "palette.png": encode(palette, "PNG"),
        "palette-alpha.png": encode(palette, "PNG", transparency=bytes(range(256))),
        "one-bit.png": encode(picture(mode="L").convert("1"), "PNG"),
        "16-bit.png": raw_png(50, 40, 16, 2, pixels(50, 40, 6)),
        "16-bit-alpha.png": raw_png(50, 40, 16, 6, pixels(50, 40, 8)),
        "interlaced.png": interlaced_png(),
        "turned.png": encode(picture(), "PNG", orientation=8),
        "lossy.webp": encode(picture(), "WEBP"),
        "lossless.webp": encode(picture(), "WEBP", lossless=True),
        "alpha.webp": encode(picture(mode="RGBA"), "WEBP"),
        "turned.webp": encode(picture(), "WEBP", orientation=6),
        "animated.webp": encode(picture(), "WEBP", save_all=True, append_images=[second]),
    }
    for turn in range(1, 9):
        files[f"turned-{turn}.jpg"] = encode(picture(333, 150), "JPEG", orientation=turn)
    for width, height in [(1, 1), (3, 500), (900, 5), (48, 80), (112, 144), (641, 480)]:
        files[f"{width}x{height}.png"] = encode(picture(width, height), "PNG")
    return files


def sound(
    rate: int = 16000,
    seconds: float = 0.3,
    channels: int = 1,
    kind: str = "WAV",
    subtype: str | None = None,
) -> bytes:
    count = round(rate * seconds)
    time = np.arange(count)[:, None] / rate
    tones = np.sin(2 * np.pi * (200 + 3000 * time % 3000) * time * np.arange(1, channels + 1))
    noise = np.random.default_rng(0).uniform(-1, 1, (count, channels))
    out = io.BytesIO()
    soundfile.write(out, 0.4 * tones + 0.1 * noise, rate, format=kind, subtype=subtype)
    return out.getvalue()


def write_lossy_clips() -> None:
    """They are stored, because an encoder's output differs between processors."""
    files = {
        "vorbis.ogg": sound(22050, kind="OGG"),
        "opus.ogg": sound(48000, channels=2, kind="OGG", subtype="OPUS"),
        "stereo.mp3": sound(44100, channels=2, kind="MP3"),
    }
    for name, file in files.items():
        (EXPECTED / name).write_bytes(file)


def clips() -> dict[str, bytes]:
    return {
        "plain.wav": sound(),
        "short.wav": sound(seconds=321 / 16000),
        "telephone.wav": sound(8000, subtype="ULAW"),
        "surround.wav": sound(48000, channels=6, subtype="FLOAT"),
        "odd-rate.wav": sound(11111, subtype="PCM_24"),
        "stereo.flac": sound(44100, channels=2, kind="FLAC"),
    } | {name: (EXPECTED / name).read_bytes() for name in ("vorbis.ogg", "opus.ogg", "stereo.mp3")}


GEMMA = {"model_type": "gemma4", "vision_config": {"patch_size": 4}}
QWEN = {"model_type": "qwen3_5", "vision_config": {"patch_size": 16}}
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
IMAGE_PROCESSORS: dict[str, tuple[Settings, Settings]] = {
    "gemma": (GEMMA, {"patch_size": 4}),
    "gemma-changed": (
        GEMMA,
        {"patch_size": 4, "max_soft_tokens": 70, "resample": 2, "do_normalize": True, **HALVES},
    ),
    "qwen": (QWEN, {"patch_size": 16}),
    "qwen-changed": (
        QWEN,
        {"patch_size": 16, "size": {"shortest_edge": 4096, "longest_edge": 65536}, **HALVES},
    ),
}
AUDIO_PROCESSORS: dict[str, Settings] = {
    "gemma": {},
    "gemma-htk": {"feature_size": 16, "preemphasis": 0.97, "fft_overdrive": True},
    "gemma-changed": {
        "feature_size": 8,
        "preemphasis": 0.9,
        "preemphasis_htk_flavor": False,
        "frame_length_ms": 32,
        "min_frequency": 125,
        "max_frequency": 7600,
        "input_scale_factor": 2.0,
        "per_bin_mean": list(range(8)),
        "per_bin_stddev": list(range(1, 9)),
    },
}
EXPECTED = Path(__file__).parent / "expected"
# Of a clip's frames, only every so many are recorded.
FRAME_STRIDE = 7


def write_settings(folder: Path, config: Settings, processor: Settings | None = None) -> None:
    (folder / "config.json").write_text(json.dumps(config))
    if processor is not None:
        (folder / "preprocessor_config.json").write_text(json.dumps(processor))
