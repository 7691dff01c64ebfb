"""A tokenizer.json that is cut, lies or asks for too much gets one line that names the key."""

import json
import random

import pytest
from tokenizer_cases import (
    PIPELINES,
    Driver,
    added,
    decoders,
    metaspace,
    normalizers,
    replace,
    split,
    splitters,
    step,
    template,
)

VOCAB = {"a": 0, "<s>": 1, "b": 2, "ab": 3}


@pytest.fixture
def driver(build, tmp_path):
    return Driver(build, tmp_path)


def model(**changes):
    return {"model": step("BPE", vocab=VOCAB, merges=[["a", "b"]]) | changes}


def refusal(driver, result):
    lines = result.stderr.decode(errors="replace").splitlines()
    assert result.returncode == 1 and len(lines) == 1, result.stderr
    assert lines[0].startswith(f"{driver.path}: ")
    return lines[0]


REFUSED = [
    ({"model": None}, "model: expected an object"),
    ({"version": "2.0"}, "version"),
    (model(type="Unigram"), 'model: type: "Unigram"'),
    (model(dropout=0.1), "model: dropout"),
    (model(continuing_subword_prefix="##"), "model: continuing_subword_prefix"),
    (model(end_of_word_suffix="</w>"), "model: end_of_word_suffix"),
    (model(byte_fallback="yes"), "model: byte_fallback"),
    (model(vocab=[]), "model: vocab"),
    (model(vocab={}), "model: vocab"),
    (model(vocab=VOCAB | {"c": -1}), 'vocab: "c"'),
    (model(vocab=VOCAB | {"c": 2**31}), 'vocab: "c"'),
    (model(vocab=VOCAB | {"c": 0}), '"a" and "c" both have the id 0'),
    (model(merges=["a b", "a c"]), 'merges[1]: "c" is not in vocab'),
    (model(merges=["b a"]), 'merges[0]: "ba" is not in vocab'),
    (model(merges=["ab"]), "merges[0]"),
    (model(merges=[["a", 1]]), "merges[0]"),
    ({"added_tokens": [{"id": 4}]}, "added_tokens[0]: content"),
    ({"added_tokens": [added("x" * 1025)]}, "added_tokens[0]: content"),
    (model(vocab=VOCAB | {"c": 5}) | {"added_tokens": [added("d")]}, "both have the id 5"),
    ({"normalizer": normalizers(step("NFC"), step("Precompiled"))}, "normalizers[1]: type"),
    ({"normalizer": normalizers(*[step("NFC")] * 65)}, "more than 64 steps"),
    ({"normalizer": replace("", "a")}, "normalizer: pattern"),
    ({"pre_tokenizer": step("BertPreTokenizer")}, "pre_tokenizer: type"),
    ({"pre_tokenizer": splitters(*[metaspace("first")] * 65)}, "more than 64 steps"),
    ({"pre_tokenizer": split("a", "Sideways")}, "pre_tokenizer: behavior"),
    ({"pre_tokenizer": metaspace("last")}, "prepend_scheme"),
    ({"pre_tokenizer": metaspace("first") | {"replacement": ""}}, "replacement"),
    ({"post_processor": step("BertProcessing")}, "post_processor: type"),
    ({"post_processor": template([("<s>", 4)])}, 'special_tokens: "<s>": ids[0]'),
    ({"post_processor": template([]) | {"single": []}}, "post_processor: single"),
    ({"decoder": step("WordPiece")}, "decoder: type"),
    ({"decoder": replace("a+", "b", "Regex")}, "decoder: pattern"),
    ({"decoder": decoders(step("Fuse"), replace("a", "b"))}, "decoder: decoders[1]"),
    ({"decoder": decoders(step("Fuse"), step("Strip", content=" ", start=0, stop=1))}, "stop"),
]
# These are broken, or mean one thing to Oniguruma and another to PCRE2.
PATTERNS = r"( a\ \p{L \p{Lx} \w \h \xE9 \p{Han} a{1,2}+ a{2}? [a[b]] [a&&b] (?i:ss) (?m:.) (*UCP)a"
REFUSED += [({"pre_tokenizer": split(p)}, "pre_tokenizer: pattern") for p in PATTERNS.split()]


@pytest.mark.parametrize(("changes", "words"), REFUSED)
def test_refusal(driver, changes, words):
    assert words in refusal(driver, driver.run(model() | changes))


@pytest.mark.parametrize(
    "by_id", [[], {"4": "c"}, {"four": added("c")}, {"4": added("c") | {"special": 1}}]
)
def test_wrong_added_tokens_in_the_config(driver, by_id):
    config = {"added_tokens_decoder": by_id}
    driver.path.with_name("tokenizer_config.json").write_text(json.dumps(config))
    result = driver.run(model())
    (line,) = result.stderr.decode().splitlines()
    assert result.returncode == 1
    assert "tokenizer_config.json" in line and "added_tokens_decoder" in line


def test_cut_file(driver):
    whole = json.dumps(model() | PIPELINES["llama2"]).encode()
    for length in range(0, len(whole), 23):
        refusal(driver, driver.run(whole[:length]))


def test_byte_order_mark_and_crlf(driver):
    text = "\ufeff" + json.dumps(model(), indent=1).replace("\n", "\r\n")
    assert driver.encode(text.encode(), ["aab"]) == [[0, 3]]


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@pytest.mark.parametrize("name", ["llama2", "llama3", "folded"])
def test_any_value_may_be_wrong(driver, name):
    rng = random.Random(name)
    document = model() | PIPELINES[name] | {"added_tokens": [added("<s>", "normalized")]}
    document = json.loads(json.dumps(document))
    requests = [{"text": " ab<s> é1", "untrusted": [], "add_special": True}, {"ids": [0, 1, 3, 9]}]
    for parent, key in list(places(document)):
        right = parent[key]
        parent[key] = rng.choice([None, True, -1, 1e99, "", "é\0", [], [[]], {}])
        result = driver.run(document, requests)
        if result.returncode != 0:
            refusal(driver, result)
        parent[key] = right


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"pre_tokenizer": split("(?:a|aa)+[bc]")}, b"match limit"),
        (model(unk_token="<unk>"), b"unk_token"),
    ],
)
def test_failure_while_encoding(driver, changes, words):
    result = driver.run(model() | changes, [{"text": "a" * 80 + "!b", "untrusted": []}])
    assert result.returncode == 1 and words in result.stderr
