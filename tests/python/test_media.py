"""From encoded files to a tower's input, beside transformers' processors."""

import hashlib
import json
import random
import struct
import subprocess
from types import SimpleNamespace

import media_files
import numpy as np
import pytest
from media_files import (
    EXPECTED,
    GEMMA,
    QWEN,
    encode,
    picture,
    pixels,
    raw_png,
    sound,
    write_settings,
)
from PIL import Image
from safetensors.numpy import load_file

MIB = 1 << 20


@pytest.fixture
def run(build, tmp_path):
    def run(kind, files, budget=64 * MIB):
        paths = [tmp_path / f"{i}.in" for i in range(len(files))]
        for path, file in zip(paths, files, strict=True):
            path.write_bytes(file)
        command = [build / "tests/media_driver", kind, tmp_path, str(budget), *paths]
        return subprocess.run(command, capture_output=True, text=True), paths

    return run


@pytest.fixture
def preprocess(run):
    def preprocess(kind, *files, **options):
        done, paths = run(kind, files, **options)
        assert done.returncode == 0, done.stderr
        results = []
        for path, line in zip(paths, done.stdout.splitlines(), strict=True):
            shape, end = json.JSONDecoder().raw_decode(line)
            result = SimpleNamespace(**shape, error=line[end:])
            if not result.error:
                result.rows = np.fromfile(f"{path}.rows", np.float32).reshape(-1, result.width)
            results.append(result)
        return results

    return preprocess


@pytest.fixture(scope="module")
def images():
    return media_files.images()


@pytest.fixture(scope="module")
def clips():
    return media_files.clips()


def summary(result):
    if result.error:
        return result.error
    digest = hashlib.sha256(result.rows.tobytes()).hexdigest()[:12]
    return f"{result.grid[0]}x{result.grid[1]} {digest}"


@pytest.mark.parametrize("processor", media_files.IMAGE_PROCESSORS)
def test_images_have_the_reference_bits(preprocess, tmp_path, images, processor):
    write_settings(tmp_path, *media_files.IMAGE_PROCESSORS[processor])
    results = preprocess("image", *images.values())
    expected = json.loads((EXPECTED / "images.json").read_text())[processor]
    assert dict(zip(images, map(summary, results), strict=True)) == expected


@pytest.mark.parametrize("processor", media_files.AUDIO_PROCESSORS)
def test_clips_have_the_reference_features(preprocess, tmp_path, clips, processor):
    write_settings(tmp_path, GEMMA, media_files.AUDIO_PROCESSORS[processor])
    expected = load_file(EXPECTED / "clips.safetensors")
    for name, result in zip(clips, preprocess("audio", *clips.values()), strict=True):
        (count,) = expected[f"{processor}/{name}/count"]
        assert (result.error, len(result.rows), result.tokens) == ("", count, -(-count // 4))
        # Near the floor of 1e-3, the logarithm magnifies float32's rounding a thousand times.
        error = result.rows[:: -media_files.FRAME_STRIDE] - expected[f"{processor}/{name}"]
        assert np.abs(error).max() < 2e-3, name


def test_settings_come_from_either_file_or_from_defaults(preprocess, tmp_path, images):
    expected = json.loads((EXPECTED / "images.json").read_text())
    file = images["palette.png"]
    for family, config in [("gemma", GEMMA), ("qwen", QWEN)]:
        write_settings(tmp_path, config)
        assert summary(*preprocess("image", file)) == expected[family]["palette.png"]
    write_settings(tmp_path, QWEN, {"patch_size": 14})
    nested = {"image_processor": media_files.IMAGE_PROCESSORS["qwen-changed"][1]}
    (tmp_path / "processor_config.json").write_text(json.dumps(nested))
    assert summary(*preprocess("image", file)) == expected["qwen-changed"]["palette.png"]


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        ("image", {"patch_size": 14}, "patch_size is 14, but the tower's is 16"),
        ("image", {"image_std": [1, 0, 1]}, "image_std must not be zero"),
        ("image", {"image_mean": [1, 2]}, "image_mean must be a number or a list of 3"),
        ("image", {"resample": 1}, "resample must be 2"),
        ("image", {"size": 3}, "size must be an object"),
        ("audio", {"hop_length_ms": 0}, "hop_length_ms must be a number from"),
        ("audio", {"feature_size": 999}, "feature_size must be a whole number"),
    ],
)
def test_wrong_settings_are_named(run, tmp_path, kind, settings, cause):
    write_settings(tmp_path, QWEN, settings)
    done, _ = run(kind, [])
    assert done.returncode == 1
    assert f"preprocessor_config.json: {cause}" in done.stderr


def test_16_bit_grey_keeps_its_high_bytes(preprocess, tmp_path):
    """Pillow would clip it to white."""
    write_settings(tmp_path, GEMMA)
    wide = pixels(30, 20, 2)
    narrow = raw_png(30, 20, 8, 0, wide[..., 0])
    first, second = preprocess("image", raw_png(30, 20, 16, 0, wide), narrow)
    assert np.array_equal(first.rows, second.rows)


def test_no_shape_passes_the_token_limit(preprocess, tmp_path):
    draw = random.Random(0)
    sizes = [
        (draw.randint(1, 4000), draw.randint(1, 40))[:: draw.choice([1, -1])] for _ in range(20)
    ]
    files = [encode(Image.new("L", size, 255), "PNG") for size in sizes]
    for config in (GEMMA, QWEN):
        limits = {"max_soft_tokens": 6, "min_pixels": 6000, "max_pixels": 6 * 1024}
        write_settings(tmp_path, config, {**limits, "do_normalize": False})
        for result in preprocess("image", *files):
            assert 1 <= result.tokens <= 6
            assert result.rows.min() > 0.99


@pytest.mark.plain_only
def test_a_48_megapixel_photo_needs_little_memory(preprocess, tmp_path):
    write_settings(tmp_path, {"model_type": "gemma4"})
    photo = encode(Image.new("L", (8064, 6048), 51), "JPEG", orientation=6)
    (result,) = preprocess("image", photo, budget=8 * MIB)
    assert (result.error, result.grid) == ("", [57, 42])
    assert np.allclose(result.rows, 0.2)


def test_whole_images_are_charged_to_the_budget(preprocess, tmp_path):
    write_settings(tmp_path, GEMMA)
    image = Image.new("L", (1500, 1500))
    files = [encode(image, "JPEG", progressive=True), encode(image, "WEBP", method=0)]
    files.append(raw_png(1500, 1500, 8, 2, [], interlaced=True))
    assert all(result.lacks_memory for result in preprocess("image", *files, budget=4 * MIB))


def test_limits_are_checked_before_decoding(preprocess, tmp_path):
    write_settings(tmp_path, GEMMA)
    jpeg = encode(picture(97, 61), "JPEG")
    huge = jpeg.replace(struct.pack(">HH", 61, 97), struct.pack(">HH", 20000, 20000), 1)
    for result in preprocess(
        "image", huge, raw_png(15000, 15000, 8, 2, []), raw_png(70000, 1, 8, 2, [])
    ):
        assert not result.opened
        assert "the limits are 210 million in all and 65500 a side" in result.error
    files = [sound(8000, 30), sound(8000, 30.5), sound(8000, 31, kind="MP3"), sound(seconds=0.01)]
    longest, stated, counted, short = preprocess("audio", *files)
    assert (longest.error, longest.tokens) == ("", 750)
    assert (stated.opened, stated.error) == (0, "the clip lasts 30.50 seconds, and the limit is 30")
    assert counted.error == "the clip lasts more than the limit of 30 seconds"
    assert "too short" in short.error


@pytest.mark.parametrize(
    "size", [(65500, 1), (1, 65500), pytest.param((15000, 14000), marks=pytest.mark.large)]
)
def test_an_image_at_the_limits_is_read(preprocess, tmp_path, size):
    write_settings(tmp_path, GEMMA)
    (result,) = preprocess("image", encode(Image.new("1", size, 1), "PNG"))
    assert result.error == "" and np.allclose(result.rows, 1)


def test_a_clip_at_the_highest_rate_is_read(preprocess, tmp_path):
    write_settings(tmp_path, GEMMA)
    highest, past = preprocess("audio", sound(1536000, 0.2), sound(1536001, 0.2))
    assert (highest.error, highest.tokens) == ("", 5)
    assert "1536000" in past.error


def test_other_formats_are_named(preprocess, tmp_path):
    write_settings(tmp_path, GEMMA)
    files = [encode(picture(), "GIF"), b"\0\0\0\x18ftypheic", sound(), b"words", b""]
    assert [result.error for result in preprocess("image", *files)] == [
        "the file is GIF, not JPEG, PNG or WebP",
        "the file is HEIC, not JPEG, PNG or WebP",
        "the file is WAV, not JPEG, PNG or WebP",
        "the file is not JPEG, PNG or WebP",
        "the file is empty",
    ]
    (result,) = preprocess("audio", encode(picture(), "PNG"))
    assert result.error == "the file is PNG, not WAV, FLAC, Ogg or MP3"


def test_cut_files_are_damaged(preprocess, tmp_path, images):
    write_settings(tmp_path, GEMMA)
    for result in preprocess("image", *(file[: len(file) * 2 // 3] for file in images.values())):
        assert "file is damaged" in result.error
    flac = sound(seconds=2, kind="FLAC")
    not_a_number = sound(subtype="FLOAT")[:-4] + struct.pack("<f", float("nan"))
    ogg = sound(seconds=2, kind="OGG")
    oggs = [ogg[:58], ogg[:1000], ogg[:-9], ogg[:-99] + bytes(99)]
    for result in preprocess("audio", flac[: len(flac) // 2], sound()[:30], not_a_number, *oggs):
        assert "file is damaged" in result.error


@pytest.mark.parametrize("kind", ["image", "audio"])
def test_changed_bytes_give_rows_or_an_error(preprocess, tmp_path, images, clips, kind):
    write_settings(tmp_path, GEMMA, {"max_soft_tokens": 4, "feature_size": 8})
    draw = random.Random(1)
    files = [bytearray(file) for file in [*(images if kind == "image" else clips).values()] * 5]
    for file in files:
        for _ in range(3):
            file[draw.randrange(min(len(file), draw.choice([64, 700, 1 << 20])))] = (
                draw.getrandbits(8)
            )
    results = preprocess(kind, *files)
    assert any(result.error for result in results)
    assert all(result.error or np.isfinite(result.rows).all() for result in results)
