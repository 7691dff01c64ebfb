"""The vision towers beside transformers, from patches to embeddings."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import tiny_towers
from tensor_files import SINGLE, Tensor, read_file
from test_published_tensors import LISTED, read_list, write_hollow_file
from tiny_models import write_checkpoint
from tiny_towers import BY_NAME, CASES, EMBEDDINGS, config_of, tower_as_mlx, tower_weights

# Of the largest error, for embeddings whose deviation is near 1.
FLOAT32_BOUND = 5e-5
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


@pytest.fixture(scope="session")
def driver(build):
    return build / "tests/tower_driver"


def write_tower(folder, case, tensors=None, config=None):
    return write_checkpoint(folder, config or config_of(case), tensors or tower_weights(case))


def attempt(driver, folder, case=None, grids=(), device="auto", threads=1, max_tokens=200):
    sizes = [f"{w},{h},{case.tokens((w, h))},{case.patch_values}" for w, h in grids]
    command = [driver, folder, device, str(threads), str(max_tokens), *sizes]
    patches = b"".join(tiny_towers.patches(case, grid).tobytes() for grid in grids)
    return subprocess.run(command, input=patches, capture_output=True)


def embed(driver, folder, case, grids, **options):
    result = attempt(driver, folder, case, grids, **options)
    assert result.returncode == 0, result.stderr
    return np.frombuffer(result.stdout, np.float32).reshape(-1, case.text["hidden_size"])


def errors(embeddings, case, grids):
    records = read_file(EMBEDDINGS)
    names = [tiny_towers.record_name(case, grid) for grid in grids]
    return abs(embeddings - np.concatenate([records[name].stored for name in names]))


def assert_mismatch(result, *names):
    message = result.stderr.decode()
    assert result.returncode == 1 and message.startswith("mismatch: "), message
    assert all(name in message for name in names), message


@each_case
@pytest.mark.parametrize("by_mlx", [False, True], ids=["hf", "mlx"])
def test_embeddings_match_transformers(driver, tmp_path, case, by_mlx):
    write_tower(tmp_path, case, tower_as_mlx(tower_weights(case)) if by_mlx else None)
    assert errors(embed(driver, tmp_path, case, case.grids), case, case.grids).max() < FLOAT32_BOUND


@each_case
def test_bits_depend_only_on_the_image(driver, tmp_path, case):
    write_tower(tmp_path, case)
    first, second = case.grids[:2]
    alone = embed(driver, tmp_path, case, [first], device="portable", max_tokens=case.tokens(first))
    later = embed(driver, tmp_path, case, [second, first], threads=3)
    assert later[case.tokens(second) :].tobytes() == alone.tobytes()


@each_case
def test_a_quantized_tower(driver, tmp_path, case):
    """Weights and activations each err by about 1/200 of their size, in a dozen products."""
    tensors = tiny_towers.quantized(tower_as_mlx(tower_weights(case)), (8, 32))
    assert sum(name.endswith(".scales") for name in tensors) > 1
    config = config_of(case) | {"quantization": {"bits": 8, "group_size": 32}}
    write_tower(tmp_path, case, tensors, config)
    grids = case.grids[:2]
    assert np.sqrt(np.mean(errors(embed(driver, tmp_path, case, grids), case, grids) ** 2)) < 0.03


@pytest.mark.plain_only
@pytest.mark.parametrize("case", CASES[:3], ids=lambda case: case.name)
def test_the_comparison_notices_every_tensor(driver, tmp_path, case):
    """So a clamp, bias or norm that was left out, or taken for another, could not pass."""
    tensors, grids = tower_weights(case), case.grids[1:2]
    for name in (name for name in tensors if ".0." not in name):
        factor = 0.5 if name.endswith(tiny_towers.CLAMPS) else 1.02
        changed = Tensor.of(np.asarray(tensors[name].floats() * factor), "F32")
        write_tower(tmp_path, case, tensors | {name: changed})
        error = errors(embed(driver, tmp_path, case, grids), case, grids).max()
        # The last norm undoes nothing but a common factor.
        assert error > FLOAT32_BOUND or name.endswith("std_scale"), name


@pytest.mark.parametrize(
    "name, change",
    [
        ("gemma-26b", {"rms_norm_eps": 2e-2}),
        ("gemma-26b", {"rope_parameters": {"rope_theta": 101}}),
        ("gemma-e2b", {"use_clipped_linears": False}),
        ("qwen", {"rope_parameters": {"rope_theta": 11000}}),
        ("qwen", {"num_heads": 4}),
    ],
)
def test_the_comparison_notices_settings(driver, tmp_path, name, change):
    case = BY_NAME[name]
    write_tower(tmp_path, case, config=config_of(case) | {"vision_config": case.vision | change})
    grids = case.grids[1:2]
    assert errors(embed(driver, tmp_path, case, grids), case, grids).max() > 4 * FLOAT32_BOUND


@pytest.mark.parametrize(
    "name, change, cause",
    [
        ("gemma-26b", {"num_hidden_layers": 3}, "layers.2.input_layernorm.weight is missing"),
        ("gemma-26b", {"num_hidden_layers": 1}, "is no part of the vision tower"),
        ("gemma-26b", {"standardize": False}, "std_bias is no part"),
        ("gemma-26b", {"use_clipped_linears": True}, "input_min is missing"),
        ("gemma-26b", {"position_embedding_size": 7}, "calls for [2, 7, 96]"),
        ("gemma-26b", {"head_dim": 130}, "heads of 130"),
        ("gemma-26b", {"num_key_value_heads": 1}, "vision_config.num_key_value_heads"),
        ("gemma-26b", {"hidden_activation": "relu"}, '"relu"'),
        ("gemma-26b", {"rope_parameters": {"rope_type": "yarn"}}, '"yarn"'),
        ("gemma-26b", {"hidden_size": "wide"}, "vision_config.hidden_size"),
        ("qwen", {"patch_size": 5}, "calls for [144, 3, 2, 5, 5]"),
        ("qwen", {"num_heads": 1000}, "num_heads must divide"),
        ("qwen", {"out_hidden_size": 8}, "the text model's hidden_size, 72"),
        ("qwen", {"in_channels": 1}, "in_channels"),
        ("qwen", {"deepstack_visual_indexes": [1]}, "deepstack_visual_indexes"),
        ("qwen", {"spatial_merge_size": 0}, "spatial_merge_size"),
    ],
)
def test_a_tower_that_does_not_match_its_config(driver, tmp_path, name, change, cause):
    case = BY_NAME[name]
    write_tower(tmp_path, case, config=config_of(case) | {"vision_config": case.vision | change})
    assert_mismatch(attempt(driver, tmp_path), cause)


def test_images_that_do_not_suit_the_tower(driver, tmp_path):
    case = BY_NAME["gemma-26b"]
    write_tower(tmp_path, case)
    assert_mismatch(attempt(driver, tmp_path, case, [(6, 6)], max_tokens=3), "4 tokens", "1 to 3")
    assert_mismatch(attempt(driver, tmp_path, case, [(9, 2)]), "9 by 2 patches")
    assert_mismatch(attempt(driver, tmp_path, case, [(3, 903)], max_tokens=400), "903", "900")


@pytest.mark.parametrize("name", LISTED)
def test_published_towers_bind(driver, configs, tmp_path, name):
    tensors = read_list(configs / name)
    shutil.copyfile(configs / name / "config.json", tmp_path / "config.json")
    assert "vision_config" in json.loads((tmp_path / "config.json").read_text())
    write_hollow_file(tmp_path / SINGLE, tensors)
    result = attempt(driver, tmp_path)
    assert result.returncode == 0, result.stderr

    lost = next(n for n in tensors if "vis" in n and ".11." in n)
    write_hollow_file(tmp_path / SINGLE, {n: t for n, t in tensors.items() if n != lost})
    assert_mismatch(attempt(driver, tmp_path), lost)
    (tmp_path / SINGLE).unlink()
