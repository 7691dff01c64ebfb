"""`apus quantize` against mlx-lm's recorded output, and `apus synth`."""

import json
import resource
import signal
import subprocess
import time
from dataclasses import asdict

import mlx_formats
import numpy as np
import pytest
from commands import assert_refused, attempt, succeed
from mlx_formats import FLOAT_MODES, FORMATS, Format, decode
from openai import OpenAI
from safetensors import safe_open
from serving import PATIENCE, serve
from tensor_files import SINGLE, Tensor, digest, read_folder
from tiny_cases import BY_NAME, CASES, GEMMA_E2B, GEMMA_MOE, QWEN3_MOE, QWEN_MOE
from tiny_families import family, shapes
from tiny_models import draw_weights, rebuild, record_of, source_weights, write_checkpoint
from tiny_naming import VISION, wrap_config
from tokenizers import Tokenizer

SMALL = family("qwen2", 128, 192, 4, 2, vocab_size=1000)
UP = "model.layers.1.mlp.up_proj.weight"


def read_config(folder):
    return json.loads((folder / "config.json").read_text())


def write_config(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return folder / "config.json"


def synth(apus, tmp_path, config, *flags, name="out"):
    succeed(apus, "synth", write_config(tmp_path, config), "--out", tmp_path / name, *flags)
    return tmp_path / name


@pytest.mark.parametrize(
    "case", [c for c in CASES if c.format and not c.exceptions], ids=lambda case: case.name
)
def test_quantize_writes_what_mlx_lm_does(apus, case, tmp_path):
    record = record_of(case)
    config = {key: value for key, value in record["config"].items() if "quantization" not in key}
    config |= {"vision_config": VISION} if case.wrapped else {}
    source = write_checkpoint(tmp_path / "source", config, source_weights(case))
    (source / "chat_template.jinja").write_bytes(b"{{ messages }}\r\n")
    (source / "generation_config.json").write_text('{"eos_token_id": [1, 2]}')
    (source / "additional_chat_templates").mkdir()
    (source / "additional_chat_templates" / "tool_use.jinja").write_text("{{ tools }}")
    out = tmp_path / "new" / "out"
    bits, group_size = case.format
    flags = ["--bits", bits, "--group-size", group_size, "--mem-limit", 8]
    succeed(apus, "quantize", "--model", source, "--out", out, *flags)

    assert digest(read_folder(out)) == record["digest"]
    assert read_config(out) == record["config"]
    with safe_open(out / SINGLE, "numpy") as file:
        assert file.metadata() == {"format": "mlx"}
    names = {str(path.relative_to(source)) for path in source.rglob("*.*")}
    assert {str(path.relative_to(out)) for path in out.rglob("*.*")} == names
    for name in names - {SINGLE, "config.json"}:
        assert (out / name).read_bytes() == (source / name).read_bytes()


def format_flags(format):
    is_affine = format.mode == "affine"
    return (
        ["--bits", format.bits, "--group-size", format.group_size]
        if is_affine
        else ["--mode", format.mode]
    )


def parts_of(tensors, module):
    return {n.rpartition(".")[2]: t for n, t in tensors.items() if n.startswith(f"{module}.")}


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_quantize_chooses_the_bytes_that_mlx_does(apus, format, tmp_path):
    config = family("llama", 128, 8, 1, 1, num_hidden_layers=1, vocab_size=300, head_dim=8)
    records = json.loads(mlx_formats.RECORDS.read_text())["quantized"]
    for dtype in mlx_formats.FLOAT_TYPES:
        tensors = {name: Tensor.of(np.ones(shape), dtype) for name, shape in shapes(config).items()}
        tensors["lm_head.weight"] = mlx_formats.float_sample(dtype)
        source, out = write_checkpoint(tmp_path / "source", config, tensors), tmp_path / dtype
        succeed(apus, "quantize", "--model", source, "--out", out, *format_flags(format))
        assert digest(parts_of(read_folder(out), "lm_head"))[:16] == records[f"{format} {dtype}"]
        assert read_config(out)["quantization"] == asdict(format)


def test_quantize_refuses_a_quantized_source(apus, tmp_path):
    source = rebuild(BY_NAME["mlx-qwen2-4-32"], tmp_path / "source")
    result = attempt(apus, "quantize", "--model", source, "--out", tmp_path / "out")
    assert_refused(result, source, "already quantized")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_quantize_refuses_weights_that_are_not_finite(apus, value, tmp_path):
    case = BY_NAME["llama"]
    tensors = draw_weights(case)
    tensors[UP].stored[100, 9] = value
    source = write_checkpoint(tmp_path / "source", case.config, tensors)
    assert_refused(attempt(apus, "quantize", "--model", source, "--out", tmp_path / "out"), UP)
    assert not (tmp_path / "out").exists()


@pytest.fixture(params=["quantize", "synth"])
def writer(request, tmp_path):
    """The words of a command that lacks only --out."""
    source = rebuild(BY_NAME["llama"], tmp_path / "source")
    return ["synth", source] if request.param == "synth" else ["quantize", "--model", source]


def test_an_occupied_out_is_left_alone(apus, writer, tmp_path):
    source = tmp_path / "source"
    before = {path: path.read_bytes() for path in source.iterdir()}
    assert_refused(attempt(apus, *writer, "--out", source), source, "not empty")
    assert_refused(attempt(apus, *writer, "--out", source / SINGLE), SINGLE)
    assert {path: path.read_bytes() for path in source.iterdir()} == before


def test_a_failed_write_leaves_nothing(apus, writer, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    result = attempt(apus, *writer, "--out", tmp_path / "out", preexec_fn=limit_files)
    assert_refused(result, "cannot write", SINGLE)
    assert not (tmp_path / "out").exists()


def test_an_interrupt_leaves_nothing(apus, tmp_path):
    config = write_config(tmp_path, family("llama", 1024, 4096, 8, 8, num_hidden_layers=32))
    out = tmp_path / "out"
    with subprocess.Popen([apus, "synth", config, "--bits", "16", "--out", out]) as process:
        while process.poll() is None and not out.exists():
            time.sleep(0.001)
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 1
    assert not out.exists()


def test_synth_checks_the_disk_first(apus, tmp_path):
    config = write_config(tmp_path, family("llama", 65536, 262144, 512, 8, num_hidden_layers=1000))
    result = attempt(apus, "synth", config, "--bits", 32, "--out", tmp_path / "out")
    assert_refused(result, "the disk has")
    assert not (tmp_path / "out").exists()


def test_synth_refuses_what_it_cannot_honour(apus, tmp_path):
    words = ["synth", tmp_path, "--out", tmp_path / "out"]
    assert_refused(attempt(apus, *words), "config.json")
    write_config(tmp_path, SMALL | {"vocab_size": 258})
    assert_refused(attempt(apus, *words), "vocab_size")
    assert_refused(attempt(apus, *words, "--bits", 16, "--group-size", 32), "--group-size")
    assert_refused(attempt(apus, *words, "--mode", "gptq"), "gptq")
    assert_refused(attempt(apus, *words, "--bits", 32, "--mode", "affine"), "--mode")
    assert_refused(attempt(apus, *words, "--bits", 8, "--mode", "mxfp4"), "--bits")
    assert_refused(attempt(apus, *words, "--group-size", 32, "--mode", "nvfp4"), "--group-size")
    write_config(tmp_path, SMALL | {"model_type": "mamba"})
    assert_refused(attempt(apus, *words), "mamba")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("bits", [2, 4, 5, 8, 16, 32])
def test_synth_weights_are_centred_and_keep_sizes(apus, bits, tmp_path):
    out = synth(apus, tmp_path, SMALL | {"quantization": {"bits": 7}}, "--bits", bits)
    tensors = read_folder(out)
    packed = {"group_size": 64, "bits": bits, "mode": "affine"} if bits < 16 else None
    assert read_config(out).get("quantization") == packed
    assert tensors["model.norm.weight"].dtype == ("F32" if bits == 32 else "BF16")
    for name, shape in shapes(SMALL).items():
        module = name.removesuffix(".weight")
        if len(shape) == 2 and packed:
            tensors[name] = Tensor(
                "F32", decode(parts_of(tensors, module), Format("affine", bits, 64))
            )
            assert 0.3 < np.mean(tensors.pop(f"{module}.scales").floats() < 0) < 0.7
            del tensors[f"{module}.biases"]
        values = tensors.pop(name).floats()
        assert values.shape == shape
        if len(shape) == 2:
            assert abs(values.mean()) < 0.05 * values.std()
            assert values.std() * np.sqrt(shape[1]) == pytest.approx(1, abs=0.06)
    assert not tensors


@pytest.mark.parametrize("format", FLOAT_MODES, ids=str)
def test_synth_in_float_modes(apus, format, tmp_path):
    out = synth(apus, tmp_path, wrap_config(QWEN_MOE | {"hidden_size": 128}), "--mode", format.mode)
    values = decode(parts_of(read_folder(out), "language_model.lm_head"), format)
    assert abs(values.mean()) < 0.05 * values.std()
    assert 0.7 < values.std() * np.sqrt(128) < 1.42  # A scale may be a power of two.
    succeed(apus, "run", "--model", out, "--max-tokens", 4, "--ctx-size", 64, "Hi")


def test_synth_follows_its_seed(apus, tmp_path):
    runs = [synth(apus, tmp_path, SMALL, "--seed", s, name=n) for s, n in ["1a", "1b", "2c"]]
    first, again, other = (digest(read_folder(folder)) for folder in runs)
    assert first == again != other


@pytest.mark.parametrize("layers", [1, 3])
def test_synth_resizes_only_the_lists_of_layers(apus, layers, tmp_path):
    lists = {"layer_types": ["full_attention"] * 2, "architectures": ["Qwen2ForCausalLM"] * 2}
    out = synth(apus, tmp_path, SMALL | lists, "--layers", layers, "--bits", 16)
    config = read_config(out)
    assert config["layer_types"] == ["full_attention"] * layers
    assert config["architectures"] == lists["architectures"]
    assert read_folder(out).keys() == shapes(SMALL | {"num_hidden_layers": layers}).keys()


def layout(folder):
    return {name: (t.dtype, t.stored.shape) for name, t in read_folder(folder).items()}


@pytest.mark.parametrize(
    "name",
    ["gemma-moe-4-64", "gemma-e2b-4-32", "qwen3.5-moe-4-64", "qwen3-moe-4-32", "qwen3-mixed"],
)
def test_synth_has_the_layout_that_mlx_lm_writes(apus, name, tmp_path):
    case = BY_NAME[f"mlx-{name}"]
    config = record_of(case)["config"]
    expected = layout(rebuild(case, tmp_path / "converted"))
    if case.exceptions:
        # mlx-lm does not list the matrices that it leaves float.
        floats = [n for n, (dtype, shape) in expected.items() if dtype != "U32" and len(shape) == 2]
        config["quantization"] |= {n[:-7]: False for n in floats if n.endswith(".weight")}
    source = {key: value for key, value in config.items() if "quantization" not in key}
    flags = ["--bits", case.format[0], "--group-size", case.format[1]]
    out = synth(apus, tmp_path, config if case.exceptions else source, *flags)
    assert layout(out) == expected
    assert read_config(out)["quantization"] == config["quantization"]


def test_synth_drops_the_exceptions_of_another_recipe(apus, tmp_path):
    out = synth(apus, tmp_path, record_of(BY_NAME["mlx-qwen3-mixed"])["config"], "--bits", 8)
    assert read_config(out)["quantization"] == {"group_size": 64, "bits": 8, "mode": "affine"}


@pytest.mark.parametrize("name", ["gemma-e2b", "gemma-e2b-text"])
@pytest.mark.parametrize("layers, shared", [(2, 0), (5, 1), (16, 6)])
def test_synth_keeps_the_share_of_layers_that_borrow(apus, name, layers, shared, tmp_path):
    config = record_of(BY_NAME[name])["config"]
    out = synth(apus, tmp_path, config, "--layers", layers, "--bits", 16)
    types = (GEMMA_E2B["layer_types"] * 2)[:layers]
    changes = {"num_hidden_layers": layers, "layer_types": types, "num_kv_shared_layers": shared}
    assert changes.items() <= read_config(out).get("text_config", read_config(out)).items()
    expected = shapes(GEMMA_E2B | changes)
    for name, (_, shape) in layout(out).items():
        assert shape == expected[name.removeprefix("language_model.")]


def test_synth_tokenizer_is_bytes_then_words(apus, tmp_path):
    out = synth(apus, tmp_path, SMALL | {"vocab_size": 7000, "eos_token_id": 6999})
    tokenizer = Tokenizer.from_file(str(out / "tokenizer.json"))
    text = "".join(map(chr, range(0x800))) + " ba 語 🐦"
    assert tokenizer.encode(text).ids == list(text.encode())
    words = {tokenizer.decode([id]).strip() for id in range(259, 7000)}
    assert len(words) == 7000 - 259 and all(word.isalpha() for word in words)
    end = tokenizer.token_to_id("<|im_end|>")
    assert read_config(out)["eos_token_id"] == end
    assert end in json.loads((out / "generation_config.json").read_text())["eos_token_id"]


WIDE = {"hidden_size": 128, "vocab_size": 1000, "tie_word_embeddings": False}
DEEP = {
    "llama": (SMALL | {"model_type": "llama", "head_dim": 32}, 16),
    "qwen2": (SMALL | {"head_dim": 32}, 8),
    "qwen3": (SMALL | {"model_type": "qwen3", "head_dim": 32, "tie_word_embeddings": True}, 4),
    "gemma4": (wrap_config(GEMMA_MOE | WIDE), 4),
    "gemma4_text": (GEMMA_E2B | WIDE | {"vocab_size_per_layer_input": 1000}, 32),
    "qwen3_5_moe": (wrap_config(QWEN_MOE | WIDE), 4),
    "qwen3_moe": (QWEN3_MOE | WIDE, 8),
}


@pytest.mark.parametrize("config, bits", DEEP.values(), ids=DEEP)
@pytest.mark.plain_only
def test_synth_serves_at_depth(apus, config, bits, tmp_path):
    out = synth(apus, tmp_path, config, "--layers", 80, "--bits", bits)
    with (
        serve(apus, out, "--threads", 1) as url,
        OpenAI(base_url=f"{url}/v1", api_key="none") as client,
    ):
        reply = client.chat.completions.create(
            model="synth",
            messages=[{"role": "user", "content": "Hi"}],
            max_tokens=8,
            seed=1,
            logprobs=True,
            top_logprobs=1,
        )
    assert reply.usage.prompt_tokens == len("<user\nHi>\n<assistant\n")
    assert reply.choices[0].message.content.strip()
    # The best of 1,000 logits of unit variance has a logprob near -4.2. Flat ones would give -6.9.
    for token in reply.choices[0].logprobs.content:
        assert -5.5 < token.top_logprobs[0].logprob < -2
