"""From encoded files to logprobs: beside the oracles, and whichever way the prompt is read."""

import json
import math
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import multimodal_cases
import numpy as np
import pytest
import tiny_heads
from commands import succeed
from multimodal_cases import (
    BY_NAME,
    CASES,
    CONVERSATIONS,
    CONVERSIONS,
    LOGPROBS,
    WITH_AUDIO,
    Clip,
    Picture,
    conversations_for,
)
from multimodal_client import answer, encodes
from serving import serve, start_server
from tensor_files import SINGLE, read_file, write_file
from wire import metrics

EXACT = ("--kv-bits", 32, "--threads", 1)
COLD = ("--cache-ram", 0, "--threads", 1)
ON_GPU = ("--device", "cuda", "--ctx-size", 256)
CONVERTED = json.loads(CONVERSIONS.read_text())
each_kind_of_state = pytest.mark.parametrize("name", ["gemma-moe", "gemma-e2b", "qwen"])


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("multimodal")
    return {case.name: multimodal_cases.write(case, folder / case.name) for case in CASES}


def largest_error(url, record, conversation):
    expected = read_file(LOGPROBS)[record].stored
    rows = zip(answer(url, conversation), expected, strict=True)
    return max(abs(logprob - row[id]) for likely, row in rows for id, logprob in likely)


@pytest.mark.parametrize("name", BY_NAME)
def test_logprobs_match_transformers(apus, models, name):
    with serve(apus, models[name], *EXACT) as url:
        for title, conversation in conversations_for(BY_NAME[name]).items():
            assert largest_error(url, f"{name} {title}", conversation) <= 1e-4, title


@pytest.mark.parametrize("name", CONVERTED)
def test_converted_checkpoints_match_mlx_vlm(apus, tmp_path, name):
    conversations = conversations_for(BY_NAME[name])
    titles = [title for title in conversations if f"mlx {name} {title}" in read_file(LOGPROBS)]
    assert titles
    with serve(
        apus, multimodal_cases.write(BY_NAME[name], tmp_path, CONVERTED[name]), *EXACT
    ) as url:
        for title in titles:
            assert largest_error(url, f"mlx {name} {title}", conversations[title]) <= 1e-4, title


@each_kind_of_state
def test_a_tower_changes_no_bit_of_text(apus, models, name):
    text = [["Nothing but words, and more of them than a window holds."]]
    with serve(apus, models[name], *COLD, "--no-vision") as url:
        expected = answer(url, text)
    with serve(apus, models[name], *COLD) as url:
        assert answer(url, text) == expected
        answer(url, CONVERSATIONS["square"])
        assert answer(url, text) == expected


@each_kind_of_state
@pytest.mark.plain_only
def test_every_prefill_size_gives_the_same_bits(apus, models, name):
    conversation = CONVERSATIONS["several"]
    if BY_NAME[name].audio:
        conversation = [*conversation, ["Yes."], *WITH_AUDIO["mixed"]]
    answers = []
    for size, threads in [(1, 1), (7, 3), (64, 1), (100, 2), (1024, 1)]:
        with serve(apus, models[name], "--prefill-size", size, "--threads", threads) as url:
            answers.append(answer(url, conversation))
    assert all(other == answers[0] for other in answers)


@each_kind_of_state
def test_a_follow_up_encodes_nothing_again(apus, models, name):
    first = [[Picture(64, 64), "What is it?"]]
    later = [
        [*first, ["A square."], ["Are you sure?"]],
        [[Picture(64, 64), "Ask something else."]],
        [*first, ["A square."], [Picture(40, 64, 1)]],
    ]
    with serve(apus, models[name], *COLD) as url:
        expected = [answer(url, conversation) for conversation in later]
        assert encodes(url) == 4
    with serve(apus, models[name], "--threads", 1) as url:
        answer(url, first)
        for conversation, cold, count in zip(later, expected, [1, 1, 2], strict=True):
            assert answer(url, conversation) == cold
            assert encodes(url) == count


@pytest.mark.parametrize(
    ("name", "items"),
    [
        ("gemma-moe", [Picture(64, 64, 1), Picture(64, 64, 2)]),
        ("qwen", [Picture(64, 64, 1), Picture(64, 64, 2)]),
        ("gemma-e2b", [Clip(1, 1), Clip(1, 2)]),
    ],
)
@pytest.mark.plain_only
def test_items_of_equal_size_share_no_entry(apus, models, name, items, tmp_path):
    """In memory, and then on disk."""
    opening = "A long opening, which both may share. " * 8
    one, other = ([[opening, item, "What is it?"]] for item in items)
    with serve(apus, models[name], *COLD) as url:
        expected = answer(url, one), answer(url, other)
    assert expected[0] != expected[1]
    with serve(apus, models[name], "--threads", 1) as url:
        assert (answer(url, one), answer(url, other), answer(url, one)) == (*expected, expected[0])
        assert encodes(url) == 2
    on_disk = (*COLD, "--cache-dir", tmp_path)
    with serve(apus, models[name], *on_disk) as url:
        answer(url, one)
    with serve(apus, models[name], *on_disk) as url:
        assert (answer(url, one), encodes(url)) == (expected[0], 0)
        assert (answer(url, other), encodes(url)) == (expected[1], 1)


def draw_conversation(draw):
    """Few parts to choose from, so that many conversations share a start."""
    parts = ["Look.", "Some words. " * 6, Picture(64, 64), Picture(64, 64, 1), Picture(20, 90)]
    return [draw.choices(parts, k=draw.randint(1, 3)), ["Yes."], ["So?"]][: draw.choice([1, 3])]


@each_kind_of_state
def test_other_requests_change_no_bit(apus, models, name):
    draw = random.Random(name)
    conversations = [draw_conversation(draw) for _ in range(12)]
    with serve(apus, models[name], *COLD) as url:
        expected = [answer(url, conversation, max_tokens=12) for conversation in conversations]
    with (
        serve(apus, models[name], "--prefill-size", 24, "--threads", 2) as url,
        ThreadPoolExecutor(6) as pool,
    ):
        found = pool.map(lambda asked: answer(url, asked, max_tokens=12, n=2), conversations)
        assert list(found) == expected


@pytest.mark.parametrize(
    ("name", "drafter"), [("gemma-moe", "--ngram"), ("qwen", "--mtp"), ("qwen", "--draft-model")]
)
def test_speculation_changes_no_bit(apus, models, name, drafter, tmp_path):
    model = shutil.copytree(models[name], tmp_path / name)
    if drafter == "--mtp":
        head = tiny_heads.weights(tiny_heads.Pair("seeing", BY_NAME[name].text), "head")
        write_file(model / SINGLE, read_file(model / SINGLE) | head)
    flags = (drafter, models[name]) if drafter == "--draft-model" else (drafter,)
    with serve(apus, models[name], *COLD) as url:
        expected = answer(url, CONVERSATIONS["several"], max_tokens=24)
    with serve(apus, model, *COLD, *flags, "--always-draft") as url:
        assert answer(url, CONVERSATIONS["several"], max_tokens=24) == expected
        assert metrics(url)["apus_draft_tokens_accepted_total"] > 0


@pytest.mark.parametrize(("name", "layers"), [("gemma-dense", 2), ("qwen", 4)])
@pytest.mark.plain_only
def test_a_full_gpu_leaves_the_tower_to_the_cpu(gpu_apus, models, name, layers):
    """The CPU's tower is exact, so this holds the GPU's text layers to the tight bound."""
    flags = (*ON_GPU, *EXACT, "--gpu-layers", layers, "--prefill-size", 32)
    gpu = json.loads(succeed(gpu_apus, "plan", "--model", models[name], "--json", *flags).stdout)[
        "gpu"
    ]
    limit = math.ceil((gpu["peak_bytes"] - gpu["tower_bytes"]) / 2**20)
    with start_server(gpu_apus, models[name], *flags, "--gpu-mem-limit", limit) as server:
        assert "of RAM from its first use" in server.log()
        assert largest_error(server.url, f"{name} square", CONVERSATIONS["square"]) <= 1e-4


@pytest.mark.parametrize("name", ["gemma-dense", "qwen"])
@pytest.mark.plain_only
def test_a_gpu_gives_the_same_bits_at_every_prefill_size(gpu_apus, models, name):
    """Its tower's attention and its keys have 16 bits, which leave it near the CPU."""
    flags = ("--threads", 1, "--image-tokens", 12)
    conversation = [[Picture(64, 48)]]
    answers = []
    for size in (8, 64):
        with start_server(
            gpu_apus, models[name], *ON_GPU, *flags, "--prefill-size", size
        ) as server:
            assert "on the GPU from its first use" in server.log()
            answers.append(answer(server.url, conversation, max_tokens=2))
    assert answers[0] == answers[1]
    with serve(gpu_apus, models[name], "--device", "cpu", *flags) as url:
        expected = answer(url, conversation, max_tokens=2)
    assert abs(np.array(answers[0]) - expected)[..., 1].max() <= 1e-2
