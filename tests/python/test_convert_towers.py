"""`apus quantize` and `apus synth` with towers."""

import json

import numpy as np
import pytest
import tiny_towers
from commands import assert_refused, attempt, succeed
from media_files import picture
from tensor_files import digest, read_folder
from test_convert import SMALL, read_config, synth, write_config
from test_towers import DRIVER, cases, embed, sizes_of
from tiny_models import write_checkpoint
from tiny_towers import BY_NAME, TowerCase, config_of, qwen_vision, tower_as_mlx, tower_weights

QWEN = BY_NAME["qwen"]
# The rows of its patches' projection straddle the pieces in which weights are written.
WIDE_PATCHES = TowerCase(
    "wide", QWEN.text, qwen_vision(QWEN.text, 200, 8, 2, patch_size=16), "F16", ()
)


def towers_in(folder):
    tensors = read_folder(folder)
    return {name: t for name, t in tensors.items() if not name.startswith("language_model.")}


def quantize(apus, source):
    return succeed(apus, "quantize", "--model", source, "--out", source.parent / "out")


@pytest.mark.parametrize("by_mlx", [False, True], ids=["hf", "mlx"])
@pytest.mark.parametrize("case", [BY_NAME["gemma-audio"], WIDE_PATCHES], ids=lambda case: case.name)
def test_quantize_keeps_towers(apus, tmp_path, case, by_mlx):
    source, out = tiny_towers.write(case, tmp_path / "source", by_mlx), tmp_path / "out"
    files = ["processor_config.json", "preprocessor_config.json"]
    for name in files:
        (source / name).write_text(json.dumps({"name": name}))
    assert "left out" not in quantize(apus, source).stderr

    expected, found = tower_as_mlx(tower_weights(case)), towers_in(out)
    assert digest(found) == digest(expected)
    assert config_of(case).items() <= read_config(out).items()
    assert all((out / name).read_text() == (source / name).read_text() for name in files)


def test_quantize_leaves_out_a_tower_that_cannot_run(apus, tmp_path):
    case = BY_NAME["gemma-audio"]
    tensors = tiny_towers.all_weights(case)
    del tensors["model.audio_tower.output_proj.bias"]
    result = quantize(apus, write_checkpoint(tmp_path / "source", config_of(case), tensors))
    assert "left out" in result.stderr and "output_proj.bias is missing" in result.stderr
    assert {name.split(".")[0] for name in towers_in(tmp_path / "out")} == {
        "vision_tower",
        "embed_vision",
    }
    assert "audio_config" not in read_config(tmp_path / "out")
    assert read_config(tmp_path / "out")["vision_config"] == case.vision


@cases("gemma-26b", "qwen", "gemma-audio")
def test_synth_writes_towers(apus, build, tmp_path, case):
    out = synth(apus, tmp_path, config_of(case), "--towers")
    expected = tower_as_mlx(tower_weights(case, "BF16"))
    layouts = [
        {n: (t.dtype, t.stored.shape) for n, t in ts.items()} for ts in (towers_in(out), expected)
    ]
    assert layouts[0] == layouts[1]
    embeddings = embed(build / DRIVER, out, case, sizes_of(case)[1:2])
    assert 0.3 < embeddings.std() < 3 and len(np.unique(embeddings, axis=0)) == len(embeddings)

    plain = synth(apus, tmp_path, config_of(case), name="plain")
    assert digest(read_folder(plain) | towers_in(out)) == digest(read_folder(out))
    assert not towers_in(plain) and "vision_config" not in read_config(plain)


@cases("gemma-audio", "qwen")
def test_a_synthetic_checkpoint_takes_an_image(apus, tmp_path, case):
    out = synth(apus, tmp_path, config_of(case), "--towers")
    replies = []
    for seed in (0, 1):
        picture(seed=seed).save(tmp_path / "image.png")
        flags = ["--image", tmp_path / "image.png", "--image-tokens", 9, "--temp", 0]
        replies.append(
            succeed(apus, "run", "--model", out, *flags, "--max-tokens", 20, "Hi").stdout
        )
    assert replies[0] != replies[1]


def test_synth_refuses_towers_that_it_cannot_write(apus, tmp_path):
    words = ["synth", tmp_path, "--towers", "--out", tmp_path / "out"]
    write_config(tmp_path, SMALL)
    assert_refused(attempt(apus, *words), "no tower")
    write_config(tmp_path, config_of(QWEN) | {"vision_config": QWEN.vision | {"in_channels": 1}})
    assert_refused(attempt(apus, *words), "vision_config.in_channels")
    assert not (tmp_path / "out").exists()
