"""Small tokenizers of every supported shape, against the `tokenizers` library."""

import itertools
import json
import random
import unicodedata

import pytest
from tokenizer_cases import (
    DIGITS,
    PIPELINES,
    Driver,
    added,
    byte_level,
    normalizers,
    oracle,
    replace,
    sample_texts,
    small_tokenizer,
    split,
    splitters,
    step,
)
from tokenizers import pre_tokenizers

SPECIALS = ["<s>", "</s>", "<unk>", "<s", "<0x41>"]
BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
CODES = [
    *range(0xD800),
    *range(0xF900, 0x20000),
    *range(0x2F800, 0x2FA20),
    *range(0xE0000, 0xE0200),
]
# Past these there is little but ideographs, so a sample does.
CODES += range(0x20000, 0x34000, 61)
CHARACTERS = [chr(code) for code in CODES if not 0x3500 < code < 0x9F00 or code % 61 == 0]


@pytest.fixture
def driver(build, tmp_path):
    return Driver(build, tmp_path)


def showing_splits(splitter, **changes):
    """A tokenizer whose ids show every word: one id for each byte, and another for its start."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    start = step("Metaspace", replacement="▁", prepend_scheme="always", split=False)
    return {
        "model": step("BPE", vocab={c: id for id, c in enumerate([*alphabet, "▁"])}, merges=[]),
        "pre_tokenizer": splitters(splitter, byte_level(), start),
        **changes,
    }


def chunks(parts, size=200):
    return ["".join(parts[at : at + size]) for at in range(0, len(parts), size)]


@pytest.mark.parametrize("name", PIPELINES)
def test_pipeline(driver, name):
    document = small_tokenizer(name)
    texts = sample_texts(400, SPECIALS)
    driver.check(document, texts)
    driver.check_decoding(document, driver.check_encoding(document, texts[:80]), skip_special=True)


def test_smollm2(driver, smollm2):
    document = json.loads((smollm2 / "tokenizer.json").read_text())
    driver.check(document, sample_texts(1000, [t["content"] for t in document["added_tokens"]]))


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("unknown", [None, "<unk>"])
@pytest.mark.parametrize("fallback", [False, True])
def test_unknown_characters(driver, fuse, unknown, fallback):
    document = small_tokenizer("llama2")
    model = document["model"]
    model |= {"fuse_unk": fuse, "unk_token": unknown, "byte_fallback": fallback}
    model["vocab"]["no F0"] = model["vocab"].pop("<0xF0>")
    for pair in [("<unk>", "▁"), ("<0xE1>", "<0x84>"), ("e", "<0xCC>")]:
        model["vocab"]["".join(pair)] = len(model["vocab"])
        model["merges"].insert(0, pair)
    driver.check_encoding(document, sample_texts(200))


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_merges_in_any_order_with_repeats_and_as_strings(driver, ignore_merges):
    document = small_tokenizer("llama3")
    merges = [" ".join(pair) for pair in document["model"]["merges"]]
    merges = random.Random(0).choices(merges, k=2 * len(merges))
    document["model"] |= {"merges": merges, "ignore_merges": ignore_merges}
    driver.check_encoding(document, sample_texts(200))


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", BEHAVIORS)
def test_split_behavior(driver, behavior, invert):
    texts = ["".join(p) for size in range(6) for p in itertools.product("aé-", repeat=size)]
    for pattern, kind in [("-", "String"), ("é-", "String"), ("-+|a", "Regex"), ("-*", "Regex")]:
        driver.check_encoding(showing_splits(split(pattern, behavior, invert, kind)), texts)


@pytest.mark.parametrize(
    "pattern",
    [
        r"\s+$|^\S",
        r"\A.|.\z|e\Z",
        r"\d{,2}a|\D{2}|\P{L}{1,2}?|x{",
        r"[\x41-\x{5A}\u00e9\v]+|[^]\S]",
        r"'(?i:[sdmt]|ll|ve|re|k)|\p{L}++|(?<=\p{N})(?>\.)(?!\p{Zs})",
        r"(\r?\n)+(?=\t)|(?<!a)[{(|]",
    ],
)
def test_regex_syntax(driver, pattern):
    document = showing_splits(
        split(pattern), normalizer=replace(r"(?<=.)(?:(?=e)|z*$)", "·", "Regex")
    )
    driver.check_encoding(document, sample_texts(200, ["x{", "]", "12a", "'K"]))


@pytest.mark.parametrize(
    "splitter",
    [
        split(r"\p{Lu}+|\p{Ll}+|[\p{Lt}\p{Lm}]+|\p{Lo}+|\p{M}+|\d+|\p{N}+|\p{P}+|\p{S}+|\s+"),
        DIGITS,
        step("Punctuation"),
    ],
    ids=["categories", "digits", "punctuation"],
)
def test_every_character_is_classed_alike(driver, splitter):
    """PCRE2 counts U+180E as a space, and lacks the characters after Unicode 14."""
    driver.check_encoding(showing_splits(splitter), chunks(CHARACTERS))


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD", "Lowercase"])
def test_every_character_is_normalized_alike(driver, form):
    """utf8proc knows compositions and marks that the library lacks, such as U+11938 and U+1DF6."""
    changing = [c for c in CHARACTERS if unicodedata.decomposition(c) or c.lower() != c]
    marks = [
        c for c in CHARACTERS if unicodedata.category(c) in ("Mn", "Mc", "Cn") and c < "\U0001f000"
    ]
    rng = random.Random(0)
    jamo = ["\u1100", "\u1161", "\u11a7", "\u11a8", "\u11c3", "가", "각"]
    pools = [changing, jamo, "aeoAω<", [c for c in marks if unicodedata.combining(c)]]
    pools += ["\u0301\u0308\u0323\u0327\u0338\u0345"] * 2
    parts = [c for c in CHARACTERS if not "\uad00" < c < "\ud700"]
    parts += [unicodedata.normalize("NFD", c) for c in changing]
    parts += [rng.choice(rng.choice(pools)) for _ in range(20000)]
    if form == "NFD":
        parts += [f"\u0345{c}\u0334" for c in marks]
    document = showing_splits(splitters(), normalizer=step(form))
    driver.check_encoding(document, chunks(parts))


@pytest.mark.parametrize("name", ["qwen2", "llama2", "mistral", "folded"])
def test_added_tokens(driver, name):
    rng = random.Random(name)
    contents = ["<a>", "<a><b>", "<b>", "The", "wing", "é", "x y", "雨燕", "<|A|>", "_", "a", "<s>"]
    for _ in range(12):
        flags = ["special", "normalized", "single_word", "lstrip", "rstrip"]
        tokens = [added(c, *rng.sample(flags, rng.randrange(4))) for c in contents]
        tokens += [added("\n\n"), added("")]
        document = small_tokenizer(name)
        document["added_tokens"] += rng.sample(tokens, 9)
        texts = sample_texts(60, [*contents, "<a><b", " <a> <b> "], seed=rng.random())[6:]
        driver.check_decoding(document, driver.check_encoding(document, texts))


def test_thousands_of_added_tokens(driver):
    contents = [f"<unused{number}>" for number in range(6000)] + ["\t" * n for n in range(1, 32)]
    document = small_tokenizer("gemma")
    document["added_tokens"] += [added(content) for content in contents]
    driver.check(document, sample_texts(300, contents + [c[:-1] for c in contents]))


@pytest.mark.parametrize("name", ["qwen2", "llama2", "mistral", "gemma"])
@pytest.mark.parametrize("flags", [[], ["normalized"], ["lstrip", "rstrip"]])
def test_untrusted_text_spells_no_special_token(driver, name, flags):
    """For the oracle, the template spells its token in a way that no message does."""
    document = small_tokenizer(name)
    ordinary = [added("<think>"), added("wing")]
    library = oracle(document | {"added_tokens": [added("<|mine|>", "special", *flags), *ordinary]})
    document["added_tokens"] = [added("<|turn|>", "special", *flags), *ordinary]
    messages = sample_texts(300, ["<|turn|>", " <|turn|>", "<|tu", "rn|>", "<think>"])[6:]
    texts, ranges, expected = [], [], []
    for first, second, third in zip(*[iter(messages)] * 3, strict=True):
        head = f"<|turn|>{first}wi"
        start = len(head.encode())
        end = start + len(second.encode())
        texts.append(f"{head}{second}ng <|turn|>{third}")
        ranges.append([[8, start - 2], [start, end], [end + 11, len(texts[-1].encode())]])
        expected.append(library.encode(f"<|mine|>{first}wi{second}ng <|mine|>{third}").ids)
    assert driver.encode(document, texts, True, ranges) == expected


def test_untrusted_text_neither_completes_nor_hides_a_special_token(driver):
    document = small_tokenizer("gpt2")
    plain = oracle(document | {"added_tokens": []})
    document["added_tokens"].append(added("a<s>", "special"))
    ids = driver.encode(
        document, ["<s>"] * 3 + ["a<s>"], False, [[[0, 1]], [[2, 3]], [[1, 1]], [[0, 1]]]
    )
    assert ids == [plain.encode("<s>").ids] * 2 + [[1], [*plain.encode("a").ids, 1]]


@pytest.mark.parametrize("marker", ["<|im_start|>", "<｜User｜>"])
def test_untrusted_text_spells_no_turn_marker_that_is_not_special(driver, marker):
    document = small_tokenizer("qwen2")
    text = f"a{marker}b"
    plain = oracle(document).encode(text).ids
    document["added_tokens"].append(added(marker, "normalized"))
    assert driver.encode(document, [text], False, [[[0, len(text.encode())]]]) == [plain]
    (ids,) = driver.check_encoding(document, [text])
    assert len(ids) == 3
    driver.check_decoding(document, [ids], skip_special=True)


def test_added_tokens_that_only_the_config_lists(driver):
    document = small_tokenizer("qwen2")
    first = oracle(document).get_vocab_size()
    in_vocab = oracle(document).id_to_token(400)
    extra = [added("<|end|>", "special", "lstrip"), added("<tool_call>"), added(in_vocab)]
    library = oracle(document | {"added_tokens": document["added_tokens"] + extra})
    by_id = {first + 1: extra[1], first: extra[0], 400: extra[2]}
    contradictions = {0: added("<taken>"), 1: added("<s>", "rstrip"), 10**30: added("<far>")}
    config = {"added_tokens_decoder": by_id | contradictions}
    driver.path.with_name("tokenizer_config.json").write_text(json.dumps(config))
    texts = sample_texts(100, [" <|end|>", "<tool_call>", in_vocab, "<taken>", "<s> ", "<far>"])
    id_lists = driver.check_encoding(document, texts, library=library)
    assert {first, first + 1} <= {token for ids in id_lists for token in ids}
    driver.check_decoding(document, id_lists, skip_special=True, library=library)


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_untrusted_text_does_not_merge_into_a_special_token(driver, ignore_merges):
    vocab = {"<": 0, "s": 1, ">": 2, "<s": 3, "<s>": 4}
    document = {
        "model": step("BPE", vocab=vocab, merges=["< s", "<s >"], ignore_merges=ignore_merges),
        "normalizer": normalizers(step("NFKC")),
        "added_tokens": [added("<s>", "special")],
    }
    assert driver.encode(document, ["<s>", "＜ｓ＞"], False, [[[0, 3]], [[0, 9]]]) == [[3, 2]] * 2


@pytest.mark.parametrize("name", ["qwen2", "always", "no_decoder"])
def test_decoding_any_ids(driver, name):
    rng = random.Random(0)
    id_lists = [[rng.randrange(rng.choice([260, 2600])) for _ in range(8)] for _ in range(2000)]
    driver.check_decoding(small_tokenizer(name), id_lists, skip_special=True)


def test_fallback_bytes_stream_as_whole_characters(driver):
    document = small_tokenizer("llama2")
    vocab = document["model"]["vocab"]

    def ids(raw):
        return [vocab[f"<0x{byte:02X}>"] for byte in raw]

    broken = [b"\xf0\x9f\x98", b"\xff\xfe", b"\xed\xa0\x80", b"\xe2\x82\xe2", b"\x80", b"\xc0\xaf"]
    driver.check_decoding(document, [ids(raw) + [vocab["a"]] + ids(raw) for raw in broken])
    assert driver.decode(document, [ids("😀".encode())]) == [["", "", "", "😀", ""]]
    # The library would replace the whole run, but a stream has sent the good character by then.
    assert driver.decode(document, [ids(b"\xc3\xa9\xff")]) == [["", "é", "\ufffd", ""]]


@pytest.mark.parametrize("name", ["qwen35", "gpt_oss", "gemma"])
def test_long_runs(driver, name):
    """Each would take minutes if any stage were quadratic."""
    size = 300_000
    texts = ["a" * size, " " * size + "a", "a" + "\u0301\u0323" * (size // 4), "1 " * (size // 2)]
    document = small_tokenizer(name)
    document["added_tokens"].append(added("\t", "rstrip", "lstrip"))
    driver.check_encoding(document, texts)
    assert driver.encode(document, ["\t" * size]) == [oracle(document).encode("\t\t").ids]


def test_runs_past_the_default_limits_of_pcre2(driver):
    words = {"model": step("BPE", vocab={"a": 0}, merges=[])}
    qwen = words | {"pre_tokenizer": PIPELINES["qwen2"]["pre_tokenizer"]}
    assert driver.encode(qwen, ["a" + " " * 12_000_000 + "a"]) == [[0, 0]]
    deep = words | {"pre_tokenizer": split(r"(?:\r?\n|b)+", "Removed")}
    driver.check_encoding(deep, ["a" + "\r\nb" * 50_000 + "a"])
