"""Cut, lying and unsupported checkpoints each get one line that names the cause."""

import copy
import json
import os
import random
import struct

import numpy as np
import pytest
from commands import assert_refused, attempt
from tensor_files import (
    INDEX,
    SINGLE,
    Tensor,
    join_file,
    read_file,
    read_folder,
    split_file,
    write_file,
)
from tiny_cases import BY_NAME, LLAMA3
from tiny_models import rebuild

NORM = "model.norm.weight"
UP = "model.layers.1.mlp.up_proj"
TEXT_LAYER = "model.language_model.layers.0"
EMBEDDING = "model.embed_tokens.weight"
QUANTIZED = "mlx-llama3-4-64"
REMOVE = object()


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def run(apus, folder):
    """Generates a few tokens from the checkpoint in `folder`."""
    flags = ["--raw", "--max-tokens", 8, "--temp", 0, "--threads", 1, "--ctx-size", 64]
    return lambda: attempt(apus, "run", "--model", folder, *flags, "Hello")


def edit_json(path, changes):
    edited = json.loads(path.read_text()) | changes
    path.write_text(
        json.dumps({key: value for key, value in edited.items() if value is not REMOVE})
    )


def edit_tensors(folder, changes):
    edited = read_folder(folder) | changes
    write_file(folder / SINGLE, {name: t for name, t in edited.items() if t is not REMOVE})


def zeros(dtype, *shape):
    return Tensor.of(np.zeros(shape), dtype)


def lie(name, **fields):
    def edit(contents):
        header, data = split_file(contents)
        return join_file(header | {name: header[name] | fields}, data)

    return edit


def repeat_name(contents):
    header, data = split_file(contents)
    text = json.dumps(header)[:-1] + ", " + json.dumps({NORM: header[NORM]})[1:]
    return join_file(text.encode(), data)


def drop_entry(contents):
    header, data = split_file(contents)
    del header[NORM]
    return join_file(header, data)


FILES = {
    "empty": (lambda _: b"", "cut short"),
    "cut in the header": (lambda file: file[:100], "cut short"),
    "cut in the data": (lambda file: file[:-1], "cut short"),
    "trailing bytes": (lambda file: file + b"xyz", "last 3 bytes"),
    "huge header": (lambda file: struct.pack("<Q", 2**64 - 4) + file[8:], "header"),
    "short header": (lambda file: struct.pack("<Q", 40) + file[8:], "header"),
    "zeros": (lambda file: bytes(len(file)), "header"),
    "header is a list": (lambda _: join_file([], b""), "header"),
    "deep header": (lambda _: join_file(b"[" * 100_000, b""), "header"),
    "lfs": (lambda _: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS"),
    "gguf": (lambda _: b"GGUF\3\0\0\0" + bytes(64), "GGUF"),
    "metadata": (lie("__metadata__", format=1), "__metadata__.format"),
    "unknown dtype": (lie(NORM, dtype="F33"), NORM),
    "other dtype": (lie(NORM, dtype="F16"), NORM),
    "no dtype": (lie(NORM, dtype=None), NORM),
    "larger shape": (lie(NORM, shape=[65]), NORM),
    "negative shape": (lie(NORM, shape=[-8, -8]), NORM),
    "shape that wraps to its size": (lie(NORM, shape=[2**62 + 64]), NORM),
    "many axes": (lie(NORM, shape=[1] * 20 + [64]), NORM),
    "offsets reversed": (lie(NORM, data_offsets=[256, 0]), NORM),
    "offsets that wrap": (lie(NORM, data_offsets=[2**64 - 256, 2**64]), NORM),
    "one offset": (lie(NORM, data_offsets=[0]), NORM),
    "overlap": (lie(NORM, data_offsets=[4, 260]), f"{NORM} overlaps {EMBEDDING}"),
    "hole": (drop_entry, "belong to no tensor"),
    "repeated name": (repeat_name, f"{NORM} is listed twice"),
}


@pytest.mark.parametrize("name", FILES)
def test_damaged_file(run, folder, name):
    edit, cause = FILES[name]
    path = rebuild(BY_NAME["llama"], folder) / SINGLE
    path.write_bytes(edit(path.read_bytes()))
    assert_refused(run(), path, cause)


@pytest.mark.parametrize(
    "name, cause",
    [("model.gguf", "GGUF"), ("pytorch_model.bin", "PyTorch"), ("notes.txt", "no weights")],
)
def test_folder_without_safetensors(apus, run, folder, name, cause):
    folder.mkdir()
    (folder / name).write_bytes(bytes(64))
    assert_refused(attempt(apus, "bench", "--model", folder), folder, cause)
    assert_refused(run(), folder, cause)


@pytest.mark.parametrize("text", [None, "", "[]", '{"model_type": "llama",'])
def test_unreadable_config(run, folder, text):
    path = rebuild(BY_NAME["llama"], folder) / "config.json"
    path.unlink()
    if text is not None:
        path.write_text(text)
    assert_refused(run(), path)


@pytest.fixture
def shards(folder):
    return sorted(rebuild(BY_NAME["qwen2"], folder).glob("*.safetensors"))


def place(folder, name, file):
    weight_map = json.loads((folder / INDEX).read_text())["weight_map"]
    edit_json(folder / INDEX, {"weight_map": weight_map | {name: file}})


def shard_of(shards, name):
    return next(shard for shard in shards if name in read_file(shard))


def test_missing_shard(run, folder, shards):
    shards[1].unlink()
    assert_refused(run(), shards[1])
    (folder / INDEX).unlink()
    assert_refused(run(), shards[1])


def test_shard_that_is_a_pipe(run, shards):
    shards[1].unlink()
    os.mkfifo(shards[1])
    assert_refused(run(), shards[1], "not a regular file")


@pytest.mark.parametrize("name", [NORM, "model.absent.weight"])
def test_shard_lacks_what_the_index_gives_it(run, folder, shards, name):
    shard = shard_of(shards, EMBEDDING)
    place(folder, name, shard.name)
    assert_refused(run(), shard, name)


def test_tensor_in_two_shards(run, folder, shards):
    write_file(folder / "more.safetensors", {NORM: zeros("F32", 112)})
    place(folder, NORM, "more.safetensors")
    assert_refused(run(), NORM, "more.safetensors", shard_of(shards, NORM))


@pytest.mark.parametrize("file", ["../model/{name}", "{path}", "a/../{name}", "{name}\0", "", 7])
def test_shard_name_that_leaves_the_folder(run, folder, shards, file):
    (folder / "a").mkdir()
    if isinstance(file, str):
        file = file.format(name=shard_of(shards, NORM).name, path=shard_of(shards, NORM))
    place(folder, NORM, file)
    assert_refused(run(), INDEX, NORM)


@pytest.mark.parametrize("weight_map", [REMOVE, {}, ["a"]])
def test_index_without_tensors(run, folder, shards, weight_map):
    edit_json(folder / INDEX, {"weight_map": weight_map})
    assert_refused(run(), INDEX, "weight_map")


def assert_runs_as(run, expected):
    result = run()
    assert (result.returncode, result.stdout) == (0, expected.stdout), result.stderr


def test_numbered_shards_need_no_true_index(run, folder, shards):
    expected = run()
    edit_json(folder / INDEX, {"weight_map": {NORM: "model-00001-of-00099.safetensors"}})
    assert_runs_as(run, expected)
    (folder / INDEX).unlink()
    assert_runs_as(run, expected)


def test_byte_order_marks_and_crlf(run, folder, shards):
    (folder / "generation_config.json").write_text('{"eos_token_id": 300}')
    expected = run()
    for path in folder.glob("*.json"):
        text = json.dumps(json.loads(path.read_text()), indent=1)
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert_runs_as(run, expected)


TENSORS = [
    ("llama", NORM, REMOVE),
    ("llama", "lm_head.weight", REMOVE),
    ("llama", f"{UP}.weight", zeros("F32", 64, 176)),
    ("llama", f"{UP}.weight", zeros("F32", 176 * 64)),
    ("llama", f"{UP}.weight", zeros("F32", 1, 176, 64)),
    ("llama", f"{UP}.weight", zeros("F32", 0, 64)),
    ("llama", f"{UP}.weight", zeros("I8", 176, 64)),
    ("llama", f"{UP}.weight", zeros("U32", 176, 8)),
    ("llama", EMBEDDING, zeros("F32", 300, 64)),
    ("llama", NORM, zeros("F32")),
    ("llama", NORM, zeros("F64", 64)),
    ("llama", f"{UP}.bias", zeros("F32", 176)),
    ("llama", "model.layers.0.self_attn.q_norm.weight", zeros("F32", 16)),
    ("llama", "model.layers.3.input_layernorm.weight", zeros("F32", 64)),
    ("qwen2-old", "model.layers.0.self_attn.k_proj.bias", REMOVE),
    ("qwen3", "model.layers.1.self_attn.k_norm.weight", zeros("F32", 96)),
    ("gemma-moe", f"{TEXT_LAYER}.layer_scalar", REMOVE),
    ("gemma-moe", f"{TEXT_LAYER}.experts.gate_up_proj", zeros("F32", 11, 21, 72)),
    ("gemma-moe", f"{TEXT_LAYER}.experts.down_proj", zeros("F32", 10, 72, 21)),
    ("gemma-moe", "model.language_model.layers.1.self_attn.v_proj.weight", zeros("F32", 64, 72)),
    ("qwen3.5", f"{TEXT_LAYER}.linear_attn.conv1d.weight", zeros("F32", 224, 2, 2)),
    ("qwen3.5", f"{TEXT_LAYER}.linear_attn.conv1d.bias", zeros("F32", 224)),
    ("qwen3-moe", "model.layers.1.mlp.experts.9.up_proj.weight", REMOVE),
    ("qwen3-moe", "model.layers.1.mlp.experts.9.up_proj.weight", zeros("F16", 23, 76)),
    ("qwen3-moe", "model.layers.1.mlp.experts.10.up_proj.weight", zeros("F32", 23, 76)),
    (QUANTIZED, f"{UP}.scales", REMOVE),
    (QUANTIZED, f"{UP}.biases", REMOVE),
    (QUANTIZED, f"{UP}.scales", zeros("BF16", 192, 0)),
    (QUANTIZED, f"{UP}.scales", zeros("BF16", 192, 3)),
    (QUANTIZED, f"{UP}.scales", zeros("U32", 192, 2)),
    (QUANTIZED, f"{UP}.biases", zeros("BF16", 191, 2)),
    (QUANTIZED, f"{UP}.weight", zeros("U32", 192, 12)),  # 3 bits.
    (QUANTIZED, f"{UP}.weight", zeros("U32", 192, 0)),
    (QUANTIZED, f"{UP}.weight", zeros("F32", 192, 16)),
]


@pytest.mark.parametrize("case, name, tensor", TENSORS)
def test_missing_extra_or_misshapen_tensor(apus, run, folder, case, name, tensor):
    edit_tensors(rebuild(BY_NAME[case], folder), {name: tensor})
    module = name.rpartition(".")[0]
    assert_refused(run(), module)
    if case != QUANTIZED:
        out = folder.parent / "out"
        assert_refused(attempt(apus, "quantize", "--model", folder, "--out", out), module)


def test_leftovers_that_change_nothing(apus, run, folder):
    rebuild(BY_NAME["qwen3"], folder)
    expected = run()
    leftovers = {
        "lm_head.weight": read_folder(folder)[EMBEDDING],
        "model.layers.0.self_attn.rotary_emb.inv_freq": zeros("F32", 24),
    }
    edit_tensors(folder, leftovers)
    assert_runs_as(run, expected)
    out = folder.parent / "out"
    assert attempt(apus, "quantize", "--model", folder, "--out", out).returncode == 0
    assert not read_folder(out).keys() & leftovers.keys()


def test_a_tied_head_that_differs_from_the_embedding(apus, run, folder):
    rebuild(BY_NAME["qwen3"], folder)
    head = read_folder(folder)[EMBEDDING]
    head.stored = head.stored.copy()
    head.stored[-1, -1] += 1
    edit_tensors(folder, {"lm_head.weight": head})
    assert_refused(run(), "lm_head.weight", "tie_word_embeddings")
    quantized = attempt(apus, "quantize", "--model", folder, "--out", folder.parent / "out")
    assert_refused(quantized, "lm_head.weight", "tie_word_embeddings")


def scaling(**changes):
    return {"rope_scaling": LLAMA3["rope_scaling"] | changes}


def packing(**changes):
    recipe = {"group_size": 64, "bits": 4} | changes
    return {"quantization": recipe, "quantization_config": recipe}


SETTINGS = [
    ("llama", {"model_type": "mamba"}, "mamba"),
    ("llama", {"model_type": REMOVE}, "model_type"),
    ("llama", {"hidden_act": "gelu"}, "hidden_act"),
    ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
    ("llama", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
    ("llama", {"rope_parameters": {"rope_type": "yarn", "factor": 4.0}}, "yarn"),
    ("llama", {"rope_parameters": {"rope_theta": 0}}, "rope_theta"),
    ("llama", {"rope_scaling": {"rope_type": "yarn", "factor": 4.0}}, "yarn"),
    ("llama", {"hidden_size": REMOVE}, "hidden_size"),
    ("llama", {"hidden_size": "64"}, "hidden_size"),
    ("llama", {"hidden_size": 2**62}, "hidden_size"),
    ("llama", {"vocab_size": -1}, "vocab_size"),
    ("llama", {"num_attention_heads": 0}, "num_attention_heads"),
    ("llama", {"num_key_value_heads": 3}, "num_key_value_heads"),
    ("llama", {"head_dim": 15}, "head_dim"),
    ("llama", {"num_hidden_layers": 2.5}, "num_hidden_layers"),
    ("llama", {"num_hidden_layers": 4}, "model.layers.3"),
    ("llama", {"num_hidden_layers": 2}, "model.layers.2"),
    ("llama", {"rms_norm_eps": float("nan")}, "rms_norm_eps"),
    ("llama", {"rms_norm_eps": -1}, "rms_norm_eps"),
    ("llama", {"tie_word_embeddings": "no"}, "tie_word_embeddings"),
    ("llama", {"mlp_bias": True}, "_proj.bias"),
    *(
        ("llama", {"quantization_config": {"quant_method": method, "bits": 4}}, method)
        for method in ["gptq", "awq", "fp8", "bitsandbytes", "compressed-tensors"]
    ),
    *(
        ("qwen2-old", {"rope_scaling": {key: kind, "factor": 4.0}}, kind)
        for key, kind in [("type", "yarn"), ("type", "dynamic"), ("rope_type", "longrope")]
    ),
    ("llama3-old", {"rope_scaling": "llama3"}, "rope_scaling"),
    ("llama3-old", scaling(factor=0), "factor"),
    ("llama3-old", scaling(factor=None), "factor"),
    ("llama3-old", scaling(low_freq_factor=5.0), "freq_factor"),
    (
        "qwen2-old",
        dict(use_sliding_window=True, sliding_window=16, max_window_layers=0, layer_types=REMOVE),
        "use_sliding_window",
    ),
    ("qwen3", {"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
    (QUANTIZED, packing(bits=7), "bits"),
    (QUANTIZED, packing(group_size=0), "group_size"),
    (QUANTIZED, packing(mode="mxfp6"), "mxfp6"),
    (QUANTIZED, packing(**{UP: {"group_size": 32, "bits": 4, "mode": "nvfp4"}}), "nvfp4"),
]


@pytest.mark.parametrize("case, changes, cause", SETTINGS)
def test_setting_that_is_wrong_or_not_implemented(run, folder, case, changes, cause):
    edit_json(rebuild(BY_NAME[case], folder) / "config.json", changes)
    assert_refused(run(), cause)


def rope(name, layer_type=None, **changes):
    parameters = BY_NAME[name].config["rope_parameters"]
    if layer_type:
        changes = {layer_type: parameters[layer_type] | changes}
    return name, {"rope_parameters": parameters | changes}


FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
TEXT_SETTINGS = [
    ("gemma-moe", {"hidden_activation": "gelu"}, "hidden_activation"),
    ("gemma-moe", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
    ("gemma-moe", {"attention_bias": True}, "bias"),
    ("gemma-moe", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping"),
    ("gemma-moe", {"final_logit_softcapping": -1}, "final_logit_softcapping"),
    ("gemma-moe", {"top_k_experts": 12}, "top_k_experts"),
    ("gemma-moe", {"num_experts": None}, "num_experts"),
    ("gemma-moe", {"sliding_window": 0}, "sliding_window"),
    ("gemma-moe", {"layer_types": [SLIDING, FULL]}, "layer_types"),
    ("gemma-moe", {"layer_types": [LINEAR, FULL] * 2}, "layer_types"),
    ("gemma-moe", {"num_global_key_value_heads": 3}, "key_value_heads"),
    ("gemma-moe", {"attention_k_eq_v": False}, "self_attn"),
    (*rope("gemma-moe", FULL, rope_type="yarn", factor=4.0, partial_rotary_factor=1), "yarn"),
    (*rope("gemma-moe", FULL, partial_rotary_factor=1.5), "partial_rotary_factor"),
    (*rope("gemma-moe", SLIDING, rope_type="dynamic", factor=4.0), "dynamic"),
    ("gemma-moe-saved", {"per_layer_config": {"0": {"sliding_window": 9}}}, "per_layer_config"),
    ("gemma-e2b", {"num_kv_shared_layers": 7}, "num_kv_shared_layers"),
    ("gemma-e2b", {"num_kv_shared_layers": 9}, "num_kv_shared_layers"),
    ("gemma-e2b", {"vocab_size_per_layer_input": 200}, "per_layer"),
    ("gemma-e2b", {"use_double_wide_mlp": False}, "layers.5.mlp"),
    ("qwen3.5", {"hidden_act": "gelu"}, "hidden_act"),
    ("qwen3.5", {"attn_output_gate": False}, "attn_output_gate"),
    ("qwen3.5", {"attention_bias": True}, "bias"),
    ("qwen3.5", {"linear_num_key_heads": 4}, "linear_num_"),
    ("qwen3.5", {"layer_types": [SLIDING, FULL] * 2}, "layer_types"),
    (*rope("qwen3.5", rope_type="yarn", factor=4.0), "yarn"),
    (*rope("qwen3.5", partial_rotary_factor=2), "partial_rotary_factor"),
    ("qwen3.5-moe", {"num_experts_per_tok": 14}, "num_experts_per_tok"),
    ("qwen3.5-moe", {"num_experts": 12}, "layers.0.mlp"),
    ("qwen3-moe", {"num_experts": 9}, "layers.0.mlp"),
    ("qwen3-moe", {"mlp_only_layers": "none"}, "mlp_only_layers"),
    ("qwen3-moe", {"decoder_sparse_step": 0}, "decoder_sparse_step"),
    ("qwen3-moe", {"use_sliding_window": True, "sliding_window": 16}, "sliding_window"),
]


@pytest.mark.parametrize("case, changes, cause", TEXT_SETTINGS)
def test_text_setting_that_is_wrong_or_not_implemented(run, folder, case, changes, cause):
    path = rebuild(BY_NAME[case], folder) / "config.json"
    text = json.loads(path.read_text()).get("text_config")
    edit_json(path, {"text_config": text | changes} if text else changes)
    assert_refused(run(), cause)


ODD_VALUES = [None, True, "", "x", [], [[]], {}, -1, 0, 1, 2, 3, 32, 96, 0.5, 1e-45, 1e300]
ODD_VALUES += [2**16, 2**31, 2**32 + 64, 2**63 - 1, 2**64]


def mutate(tree, draw):
    """A copy with one value, at any depth, replaced or removed."""
    node = tree = copy.deepcopy(tree)
    while True:
        key = draw.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not (isinstance(node[key], dict | list) and node[key] and draw.random() < 0.8):
            break
        node = node[key]
    if draw.random() < 0.1:
        del node[key]
    else:
        node[key] = draw.choice(ODD_VALUES)
    return tree


@pytest.mark.parametrize(
    "case", ["qwen2-old", "llama3", "mlx-qwen3-mixed", "gemma-e2b", "mlx-qwen3.5-moe-4-64"]
)
def test_seeded_mutations_run_or_are_refused(run, folder, case):
    rebuild(BY_NAME[case], folder)
    config = json.loads((folder / "config.json").read_text())
    header, data = split_file((folder / SINGLE).read_bytes())
    draw = random.Random(case)
    refusals = 0
    for in_config in [True] * 50 + [False] * 20:
        (folder / "config.json").write_text(
            json.dumps(mutate(config, draw) if in_config else config)
        )
        (folder / SINGLE).write_bytes(
            join_file(header if in_config else mutate(header, draw), data)
        )
        if (result := run()).returncode != 0:
            assert_refused(result)
            refusals += 1
    assert 20 < refusals < 70
