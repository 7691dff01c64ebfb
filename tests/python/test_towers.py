"""The towers beside transformers, from patches and frames to embeddings."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import tiny_towers
from tensor_files import SINGLE, Tensor, read_file
from test_published_tensors import LISTED, read_list, write_hollow_file
from tiny_audio import audio_shapes
from tiny_models import write_checkpoint
from tiny_towers import (
    BY_NAME,
    EMBEDDINGS,
    config_of,
    gemma_shapes,
    qwen_shapes,
    tower_as_mlx,
    tower_weights,
)

# Of the largest error, for embeddings whose deviation is near 1.
FLOAT32_BOUND = 5e-5
DRIVER = "tests/tower_driver"
each_case = pytest.mark.parametrize("case", BY_NAME.values(), ids=list(BY_NAME))


def cases(*names):
    return pytest.mark.parametrize("case", [BY_NAME[name] for name in names], ids=names)


@pytest.fixture(scope="session")
def driver(build):
    return build / DRIVER


def kind_of(case):
    return "audio" if case.audio else "vision"


def sizes_of(case):
    return case.lengths or case.grids


def tokens_of(case, size):
    return -(-size // 4) if case.audio else case.tokens(size)


def write_tower(folder, case, tensors=None, config=None):
    return write_checkpoint(folder, config or config_of(case), tensors or tower_weights(case))


def changed_config(case, change):
    key = f"{kind_of(case)}_config"
    return config_of(case) | {key: config_of(case)[key] | change}


def bind(driver, folder, kind):
    return subprocess.run([driver, folder, kind, "auto", "1", "1"], capture_output=True)


def attempt(driver, folder, case, sizes, device="auto", threads=1, max_tokens=200):
    command, rows = [driver, folder, kind_of(case), device, str(threads), str(max_tokens)], b""
    for size in sizes:
        values = (tiny_towers.frames if case.audio else tiny_towers.patches)(case, size)
        width, height = (1, size) if case.audio else size
        command.append(f"{width},{height},{tokens_of(case, size)},{values.shape[1]}")
        rows += values.tobytes()
    return subprocess.run(command, input=rows, capture_output=True)


def embed(driver, folder, case, sizes, **options):
    result = attempt(driver, folder, case, sizes, **options)
    assert result.returncode == 0, result.stderr
    return np.frombuffer(result.stdout, np.float32).reshape(-1, case.text["hidden_size"])


def errors(driver, folder, case, sizes, **options):
    records = read_file(EMBEDDINGS)
    expected = [records[tiny_towers.record_name(case, size)].stored for size in sizes]
    return abs(embed(driver, folder, case, sizes, **options) - np.concatenate(expected))


def rms(values):
    return np.sqrt(np.mean(values**2))


def error_of_transformers_in_bf16(case):
    return read_file(EMBEDDINGS)[f"{case.name} error in BF16"].stored[0]


def assert_mismatch(result, *names):
    message = result.stderr.decode()
    assert result.returncode == 1 and message.startswith("mismatch: "), message
    assert all(name in message for name in names), message


@each_case
@pytest.mark.parametrize("by_mlx", [False, True], ids=["hf", "mlx"])
def test_embeddings_match_transformers(driver, tmp_path, case, by_mlx):
    write_tower(tmp_path, case, tower_as_mlx(tower_weights(case)) if by_mlx else None)
    assert errors(driver, tmp_path, case, sizes_of(case)).max() < FLOAT32_BOUND


@cases("gemma-26b", "qwen", "gemma-audio")
def test_a_bf16_tower_errs_less_than_in_transformers(driver, tmp_path, case):
    write_tower(tmp_path, case, tower_weights(case, "BF16"))
    assert rms(errors(driver, tmp_path, case, sizes_of(case))) < error_of_transformers_in_bf16(case)


@pytest.mark.plain_only
@each_case
def test_on_a_gpu(gpu_apus, build, tmp_path, monkeypatch, case):
    """Its products are in BF16. Only the narrowest tower is emulated for more than a band."""
    monkeypatch.setenv("APUS_EMULATED_CARDS", "hopper")  # Its launches overlap.
    is_emulated = gpu_apus.name == "apus_emulated"
    driver = build / ("tests/gpu/tower_driver_emulated" if is_emulated else DRIVER)
    tensors = tower_weights(case, case.dtype)
    write_tower(tmp_path, case, tower_as_mlx(tensors) if case.dtype == "F32" else tensors)
    sizes = sizes_of(case)[: 2 if is_emulated and case.name != "gemma-audio-odd" else None]
    found = errors(driver, tmp_path, case, sizes, device="cuda", max_tokens=160)
    assert rms(found) < error_of_transformers_in_bf16(case)


@each_case
def test_bits_depend_only_on_the_item(driver, tmp_path, case):
    write_tower(tmp_path, case, tower_weights(case, case.dtype))
    first, second = sizes_of(case)[:2]
    tokens = tokens_of(case, second)
    alone = embed(driver, tmp_path, case, [second], device="portable", max_tokens=tokens)
    later = embed(driver, tmp_path, case, [first, second], threads=3)
    assert later[-tokens:].tobytes() == alone.tobytes()


@cases("gemma-26b", "gemma-e2b", "qwen", "qwen-moe", "gemma-audio")
def test_a_quantized_tower(driver, tmp_path, case):
    """Weights and activations each err by about 1/200 of their size, in a dozen products."""
    tensors = tiny_towers.quantized(tower_as_mlx(tower_weights(case)), (8, 32))
    assert sum(name.endswith(".scales") for name in tensors) > 1
    config = config_of(case) | {"quantization": {"bits": 8, "group_size": 32}}
    write_tower(tmp_path, case, tensors, config)
    assert rms(errors(driver, tmp_path, case, sizes_of(case)[:2])) < 0.03


@pytest.mark.plain_only
@cases("gemma-26b", "gemma-e2b", "qwen", "gemma-audio")
def test_the_comparison_notices_every_tensor(driver, tmp_path, case):
    """So a clamp, bias or norm that was left out, or taken for another, could not pass."""
    tensors = tower_weights(case)
    for name in (name for name in tensors if ".0." not in name and kind_of(case)[:3] in name):
        if name.endswith(tiny_towers.CLAMPS[1:]) and "q_proj" not in name:
            continue  # One clamp shows that a matrix has them.
        factors = 0.1 if name.endswith(tiny_towers.CLAMPS) else 1.02
        values = tensors[name].floats()
        if values.size > 1:  # A norm would undo a common factor.
            factors = np.resize([factors, 1], values.shape)
        write_tower(
            tmp_path, case, tensors | {name: Tensor.of(np.asarray(values * factors), "F32")}
        )
        assert errors(driver, tmp_path, case, sizes_of(case)[1:2]).max() > FLOAT32_BOUND, name


@pytest.mark.parametrize(
    "name, change",
    [
        ("gemma-26b", {"rms_norm_eps": 2e-2}),
        ("gemma-26b", {"rope_parameters": {"rope_theta": 101}}),
        ("gemma-e2b", {"use_clipped_linears": False}),
        ("qwen", {"rope_parameters": {"rope_theta": 11000}}),
        ("qwen", {"num_heads": 4}),
        ("gemma-audio", {"attention_chunk_size": 13, "attention_context_left": 14}),
        ("gemma-audio-odd", {"attention_logit_cap": 3.1}),
        ("gemma-audio-odd", {"rms_norm_eps": 2e-2}),
        ("gemma-audio-odd", {"residual_weight": 0.71}),
    ],
)
def test_the_comparison_notices_settings(driver, tmp_path, name, change):
    case = BY_NAME[name]
    write_tower(tmp_path, case, config=changed_config(case, change))
    assert errors(driver, tmp_path, case, sizes_of(case)[1:2]).max() > 4 * FLOAT32_BOUND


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
        ("gemma-audio", {"num_hidden_layers": 1}, "is no part of the audio tower"),
        ("gemma-audio", {"conv_kernel_size": 4}, "calls for [96, 1, 4]"),
        ("gemma-audio", {"num_attention_heads": 5}, "a multiple of num_attention_heads"),
        ("gemma-audio", {"attention_context_left": 7}, "one more than attention_chunk_size"),
        ("gemma-audio", {"attention_context_right": 2}, "attention_context_right must be 0"),
        ("gemma-audio", {"attention_chunk_size": 33}, "audio_config.attention_chunk_size"),
        ("gemma-audio", {"gradient_clipping": 10}, "gradient_clipping"),
        ("gemma-audio", {"hidden_act": "gelu"}, "uses silu"),
        ("gemma-audio", {"subsampling_conv_channels": [128]}, "two numbers"),
        ("gemma-audio", {"subsampling_conv_channels": [126, 4]}, "a multiple of 4"),
    ],
)
def test_a_tower_that_does_not_match_its_config(driver, tmp_path, name, change, cause):
    case = BY_NAME[name]
    write_tower(tmp_path, case, config=changed_config(case, change))
    assert_mismatch(bind(driver, tmp_path, kind_of(case)), cause)


def test_images_that_do_not_suit_the_tower(driver, tmp_path):
    case = BY_NAME["gemma-26b"]
    write_tower(tmp_path, case)
    assert_mismatch(attempt(driver, tmp_path, case, [(6, 6)], max_tokens=3), "4 tokens", "1 to 3")
    assert_mismatch(attempt(driver, tmp_path, case, [(9, 2)]), "9 by 2 patches")
    assert_mismatch(attempt(driver, tmp_path, case, [(3, 903)], max_tokens=400), "903", "900")


def test_a_clip_that_does_not_suit_the_tower(driver, tmp_path):
    write_tower(tmp_path, BY_NAME["gemma-audio"])
    other = BY_NAME["gemma-audio-odd"]
    assert_mismatch(attempt(driver, tmp_path, other, [8]), "8 frames of 12 bins", "128 bins")


@pytest.mark.parametrize("name", LISTED)
def test_published_towers_bind(driver, configs, tmp_path, name):
    tensors = read_list(configs / name)
    shutil.copyfile(configs / name / "config.json", tmp_path / "config.json")
    config = json.loads((tmp_path / "config.json").read_text())
    for kind in ["vision", "audio"] if config.get("audio_config") else ["vision"]:
        write_hollow_file(tmp_path / SINGLE, tensors)
        result = bind(driver, tmp_path, kind)
        assert result.returncode == 0, result.stderr

        lost = next(n for n in tensors if kind[:3] in n and ".11." in n)
        write_hollow_file(tmp_path / SINGLE, {n: t for n, t in tensors.items() if n != lost})
        assert_mismatch(bind(driver, tmp_path, kind), lost)
    (tmp_path / SINGLE).unlink()


def packed_shapes(shapes):
    """In 4 bits, wherever groups of 64 fit."""
    tensors = {name: ("BF16", shape) for name, shape in shapes.items()}
    for name, shape in shapes.items():
        if len(shape) == 2 and shape[1] % 64 == 0:
            tensors[name] = "U32", (shape[0], shape[1] // 8)
            for part in ("scales", "biases"):
                tensors[name.replace(".weight", f".{part}")] = "BF16", (shape[0], shape[1] // 64)
    return tensors


def published_shapes(config, by_mlx):
    width, vision = config["text_config"]["hidden_size"], config["vision_config"]
    shapes = (qwen_shapes if "depth" in vision else gemma_shapes)(vision, width)
    shapes |= audio_shapes(config["audio_config"], width) if config.get("audio_config") else {}
    hollow = {name: Tensor("F32", np.broadcast_to(0, shape)) for name, shape in shapes.items()}
    return {n: t.stored.shape for n, t in (tower_as_mlx(hollow) if by_mlx else hollow).items()}


@pytest.mark.parametrize("by_mlx", [False, True], ids=["hf", "mlx"])
@pytest.mark.parametrize("is_packed", [False, True], ids=["float", "quantized"])
def test_the_towers_of_every_published_config_bind(driver, configs, tmp_path, by_mlx, is_packed):
    published = {path: json.loads(path.read_text()) for path in configs.glob("*/config*.json")}
    with_towers = {path: c for path, c in published.items() if c.get("vision_config")}
    assert with_towers
    for path, config in with_towers.items():
        shapes = published_shapes(config, by_mlx)
        floats = {name: ("BF16", shape) for name, shape in shapes.items()}
        write_hollow_file(tmp_path / SINGLE, packed_shapes(shapes) if is_packed else floats)
        usual = {"quantization": {"bits": 4, "group_size": 64}} if is_packed else {}
        (tmp_path / "config.json").write_text(json.dumps(usual | config))
        for kind in ["vision", "audio"] if config.get("audio_config") else ["vision"]:
            result = bind(driver, tmp_path, kind)
            assert result.returncode == 0, (path, result.stderr)
    (tmp_path / SINGLE).unlink()
