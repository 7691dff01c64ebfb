"""A head's arithmetic beside transformers and mlx-vlm, and its files, plan and refusals."""

import json
import subprocess
from contextlib import closing

import numpy as np
import pytest
from commands import assert_refused, attempt, succeed
from mock_hub import MODEL, MockHub
from serving import PATIENCE
from tensor_files import SINGLE, Tensor, read_folder, write_file
from tiny_heads import DEPTH, PAIRS, VOCABULARY, expected_logits, head_flags, record_of, write_pair

# Float32 throughout, as in test_tiny_models.py. The least of the recorded miswirings is far above.
TOLERANCE = 1e-4


@pytest.fixture(scope="module")
def driver(build):
    return build / "tests" / "head_driver"


def drafted(driver, pair, model, head, bits=0, gpu_layers=0):
    """[DEPTH][VOCABULARY]. Rolling back, forking and the place in a pass change no bit of them."""
    words = [str(word) for word in (driver, model, head or "-", bits, gpu_layers, *pair.prompt())]
    result = subprocess.run(words, capture_output=True, timeout=PATIENCE)
    assert result.returncode == 0, result.stderr
    logits = np.frombuffer(result.stdout, np.float32).reshape(DEPTH, 2, VOCABULARY)
    assert np.array_equal(logits[:, 0], logits[:, 1])
    return logits[:, 0]


def assert_matches_oracle(logits, name):
    assert min(wrong["error"] for wrong in record_of(name)["miswired"].values()) > 100 * TOLERANCE
    np.testing.assert_allclose(logits, expected_logits(name), rtol=0, atol=TOLERANCE)


def first_error(logits, name):
    """Later drafts may follow other tokens than the oracle's."""
    expected = expected_logits(name)[0]
    both = np.isfinite(expected) & np.isfinite(logits[0])
    return np.sqrt(np.mean((logits[0][both] - expected[both]) ** 2))


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        *((name, "usual") for name in PAIRS),
        ("qwen-moe", "one-by-one"),
        ("qwen-moe", "split"),
        ("qwen", "split"),
    ],
)
def test_three_drafts_match_the_oracle(driver, tmp_path, name, layout):
    pair = PAIRS[name]
    assert_matches_oracle(drafted(driver, pair, *write_pair(pair, tmp_path, layout)), name)


@pytest.mark.parametrize(
    ("name", "gpu_layers"), [("gemma", 3), ("gemma-clustered", 4), ("qwen", 2)]
)
@pytest.mark.plain_only
def test_on_a_gpu(build, gpu_apus, tmp_path, monkeypatch, name, gpu_layers):
    """The last two leave their first layers on the CPU."""
    monkeypatch.setenv("APUS_EMULATED_CARDS", "hopper")  # Its launches overlap.
    driver = build / "tests" / "gpu" / gpu_apus.name.replace("apus", "gpu_head_driver")
    pair = PAIRS[name]
    logits = drafted(driver, pair, *write_pair(pair, tmp_path), gpu_layers=gpu_layers)
    assert_matches_oracle(logits, name)


def test_a_fully_quantized_assistant(driver, tmp_path):
    """It errs as the oracle does with int8 activations. Quantizing on load gives the same bits."""
    pair = PAIRS["gemma"]
    model, head = write_pair(pair, tmp_path / "qat", "qat")
    logits = drafted(driver, pair, model, head)
    assert first_error(logits, "gemma-qat") <= 1.5 * record_of("gemma-qat")["int8_error"]
    _, floats = write_pair(pair, tmp_path / "floats", dtype="BF16")
    assert np.array_equal(drafted(driver, pair, model, floats, bits=4), logits)
    assert_matches_oracle(drafted(driver, pair, model, floats, bits=16), "gemma")


@pytest.mark.parametrize("name", ["gemma", "gemma-clustered", "qwen-moe"])
def test_quantize_writes_what_loading_would_make(apus, driver, tmp_path, name):
    pair, out = PAIRS[name], tmp_path / "out"
    model, head = write_pair(pair, tmp_path)
    source = ("--model", head) if head else ("--model", model, "--mtp")
    succeed(apus, "quantize", *source, "--bits", 8, "--out", out)
    spread = np.std(expected_logits(name)[0][np.isfinite(expected_logits(name)[0])])
    # Eight bits of weights and activations err by about 1% in each of a dozen products.
    for logits in (drafted(driver, pair, model, out), drafted(driver, pair, model, head, bits=8)):
        assert first_error(logits, name) < 0.05 * spread


@pytest.mark.parametrize("name", ["gemma-clustered", "qwen-moe"])
def test_synth_writes_a_head_that_drafts(apus, driver, tmp_path, name):
    pair, out = PAIRS[name], tmp_path / "out"
    model, head = write_pair(pair, tmp_path)
    source = (head / "config.json",) if head else (model / "config.json", "--mtp")
    succeed(apus, "synth", *source, "--bits", 4, "--out", out)
    finite = np.isfinite(drafted(driver, pair, model, out)).sum(axis=1)
    assert list(finite) == list(np.isfinite(expected_logits(name)).sum(axis=1))


def plan(apus, model, *flags):
    return json.loads(succeed(apus, "plan", "--model", model, *flags, "--json").stdout)


@pytest.mark.parametrize("name", ["gemma", "qwen-moe"])
@pytest.mark.plain_only
def test_the_plan_counts_the_head(apus, tmp_path, name):
    model, head = write_pair(PAIRS[name], tmp_path, dtype="BF16")
    without, whole = plan(apus, model), plan(apus, model, *head_flags(head))
    tensors = read_folder(head or model)
    stored = sum(t.stored.nbytes for n, t in tensors.items() if head or n.startswith("mtp."))
    assert without["drafting_head_bytes"] == 0
    assert stored <= whole["drafting_head_bytes"] < 1.5 * stored
    assert whole["weight_bytes"] == without["weight_bytes"] + whole["drafting_head_bytes"]
    # The other bytes include the program's own size, which varies from run to run.
    peaks = [report["peak_bytes"] - report["other_bytes"] for report in (without, whole)]
    assert peaks[1] >= peaks[0] + stored
    narrow = plan(apus, model, *head_flags(head), "--mtp-bits", 4)
    assert narrow["drafting_head_bytes"] < whole["drafting_head_bytes"] / 2
    from_configs = plan(apus, model / "config.json", *head_flags(head and head / "config.json"))
    assert from_configs["drafting_head_bytes"] == whole["drafting_head_bytes"]


def run(apus, model, *flags, **options):
    words = ("run", "--model", model, "--raw", "--max-tokens", 1, *flags, "A")
    return attempt(apus, *words, **options)


@pytest.mark.parametrize(
    ("outer", "inner", "names"),
    [
        ({"backbone_hidden_size": 96}, {}, ["backbone_hidden_size", 96, 64]),
        ({}, {"vocab_size": 320}, ["vocab_size", 320, VOCABULARY]),
        ({}, {"sliding_window": 512}, ["sliding_window", 512, 24]),
        ({}, {"num_key_value_heads": 1}, ["num_key_value_heads", "1 heads", "has 2"]),
        ({"model_type": "qwen3_5_mtp"}, {}, ["qwen3_5", "gemma4"]),
        ({"model_type": "llama"}, {}, ["llama", "--draft-model"]),
    ],
)
def test_a_head_for_another_model_is_refused(apus, tmp_path, outer, inner, names):
    model, head = write_pair(PAIRS["gemma"], tmp_path)
    config = json.loads((head / "config.json").read_text()) | outer
    config["text_config"] |= inner
    (head / "config.json").write_text(json.dumps(config))
    assert_refused(run(apus, model, *head_flags(head)), head, *names)


def test_a_missing_head_says_where_to_get_one(apus, byte_model, tmp_path):
    gemma, assistant = write_pair(PAIRS["gemma"], tmp_path / "gemma")
    qwen, _ = write_pair(PAIRS["qwen"], tmp_path / "qwen", "split")
    assert_refused(run(apus, gemma, "--mtp"), "--mtp-assistant-model google/")
    assert_refused(run(apus, qwen, "--mtp"), "apus quantize --mtp", "--mtp-assistant-model")
    assert_refused(run(apus, byte_model, "--mtp"), "--draft-model", "--ngram")
    assert_refused(run(apus, assistant), "only drafts", "--mtp-assistant-model")
    assert_refused(run(apus, gemma, "--mtp-bits", 4), "--mtp-bits", "not given")


def test_a_cluster_with_no_such_token_is_refused(apus, tmp_path):
    model, head = write_pair(PAIRS["gemma-clustered"], tmp_path)
    name = "masked_embedding.token_ordering"
    ordering = Tensor("I64", np.arange(1, VOCABULARY + 1, dtype="<i8"))
    write_file(tmp_path / SINGLE, read_folder(head) | {name: ordering})
    (tmp_path / SINGLE).replace(head / SINGLE)
    result = run(apus, model, *head_flags(head))
    assert result.returncode == 1 and f"{name} lists token {VOCABULARY}" in result.stderr


def test_a_head_is_fetched_once_and_needs_no_tokenizer(apus, tmp_path):
    model, head = write_pair(PAIRS["gemma"], tmp_path)
    with closing(MockHub()) as hub:
        hub.publish({name: (head / name).read_bytes() for name in ("config.json", SINGLE)})
        settings = {"HOME": str(tmp_path), "HF_ENDPOINT": hub.main.url, "CUDA_VISIBLE_DEVICES": ""}
        for _ in range(2):
            result = run(apus, model, *head_flags(MODEL), env=settings)
            assert result.returncode == 0, result.stderr
        assert hub.downloads().count(SINGLE) == 1
