"""The loader accounts for every name and shape in the published checkpoints' lists of tensors."""

import csv
import json
import math
import re
import shutil

import pytest
from commands import assert_refused, attempt, succeed
from tensor_files import INDEX, SINGLE, join_file
from tiny_heads import head_flags
from tiny_models import write_tokenizer

WIDTHS = {"F32": 4, "F16": 2, "BF16": 2, "U32": 4, "I64": 8}
LISTED = [
    "gemma-4-26b-a4b-it",
    "gemma-4-31b-it",
    "gemma-4-e2b-it",
    "gemma-4-e4b-it",
    "qwen3.6-27b-4bit",
    "qwen3.6-35b-a3b",
    "qwen3.8-27b",
]


def numbers(ranges):
    """Such as "0-2,5"."""
    for bounds in (part.split("-") for part in ranges.split(",")):
        yield from range(int(bounds[0]), int(bounds[-1]) + 1)


def read_list(source):
    """Each tensor's type and shape, by name."""
    if (source / "tensor_inventory.json").exists():
        rows = json.loads((source / "tensor_inventory.json").read_text())["tensors"]
        return {name: (dtype, shape) for name, dtype, shape, _ in rows}
    tensors = {}
    lines = (source / "tensors.derived.tsv").read_text().splitlines()
    for row in csv.DictReader(lines, delimiter="\t"):
        for number in [0] if row["N"] == "-" else numbers(row["N"]):
            name = row["name"].replace(".N.", f".{number}.")
            tensors[name] = row["dtype"], json.loads(row["shape"])
    return tensors


def write_hollow_file(path, tensors):
    """A true header, and a hole in place of the data."""
    header, size = {}, 0
    for name, (dtype, shape) in tensors.items():
        offsets = [size, size := size + WIDTHS[dtype] * math.prod(shape)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
    with path.open("wb") as file:
        file.truncate(file.write(join_file(header, b"")) + size)


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    write_tokenizer(folder)
    yield folder
    shutil.rmtree(folder)


def plan(folder):
    """Planning binds the tensors and reads no data. That the model does not fit is no error."""
    return ["plan", "--model", folder, "--ctx-size", 1024, "--mem-limit", 100, "--json"]


@pytest.mark.parametrize("name", LISTED)
def test_every_listed_tensor_is_accounted_for(apus, configs, folder, name):
    tensors = read_list(configs / name)
    shutil.copyfile(configs / name / "config.json", folder / "config.json")
    write_hollow_file(folder / SINGLE, tensors)
    succeed(apus, *plan(folder))

    # The same command notices a list that is wrong.
    changed = next(n for n in tensors if re.search(r"language_model.*\.3\.self_attn.q_norm", n))
    write_hollow_file(folder / SINGLE, tensors | {changed: ("BF16", [3])})
    assert_refused(attempt(apus, *plan(folder)), changed)
    extra = changed.replace("q_norm", "other_norm")
    write_hollow_file(folder / SINGLE, tensors | {extra: ("BF16", [3])})
    assert_refused(attempt(apus, *plan(folder)), extra)


def test_a_published_index(apus, configs, folder):
    source = configs / "qwen3.6-35b-a3b"
    tensors, files = read_list(source), json.loads((source / INDEX).read_text())["weight_map"]
    assert tensors.keys() == files.keys()
    for name in ["config.json", INDEX]:
        shutil.copyfile(source / name, folder / name)
    for file in set(files.values()):
        write_hollow_file(folder / file, {n: tensors[n] for n in tensors if files[n] == file})
    succeed(apus, *plan(folder))


@pytest.mark.parametrize(
    ("name", "assistant"),
    [
        ("gemma-4-26b-a4b-it", "gemma-4-26b-a4b-it-assistant"),
        ("gemma-4-26b-a4b-it", "gemma-4-26b-a4b-it-qat-assistant-4bit"),
        ("gemma-4-e2b-it", "gemma-4-e2b-it-assistant"),
        ("qwen3.6-35b-a3b", None),
        ("qwen3.8-27b", None),
    ],
)
def test_published_heads_bind(apus, configs, folder, name, assistant):
    def hollow_out(source, place):
        [config] = source.glob("config*.json")
        shutil.copyfile(config, place / "config.json")
        write_hollow_file(place / SINGLE, tensors := read_list(source))
        return tensors

    tensors = hollow_out(configs / name, folder)
    tensors = {n: tensor for n, tensor in tensors.items() if n.startswith("mtp.")}
    if head := assistant and folder / "head":
        head.mkdir()
        tensors = hollow_out(configs / assistant, head)
    stored = sum(WIDTHS[dtype] * math.prod(shape) for dtype, shape in tensors.values())
    report = json.loads(succeed(apus, *plan(folder), *head_flags(head)).stdout)
    assert report["drafting_head_bytes"] == pytest.approx(stored, rel=0.01)


@pytest.mark.parametrize("name", ["gemma-4-31b-it", "gemma-4-e4b-it"])
def test_published_assistants_suit_their_models_alone(apus, configs, name):
    flags = head_flags(configs / f"{name}-assistant" / "config.json")
    succeed(apus, *plan(configs / name / "config.json"), *flags)
    other = configs / "gemma-4-26b-a4b-it" / "config.json"
    assert_refused(attempt(apus, *plan(other), *flags), "backbone_hidden_size", 2816)
