"""The pipelines of published tokenizers, texts to try them on, and the two sides to compare."""

import functools
import json
import random
import subprocess
import unicodedata

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
QWEN2 = rf"{CONTRACTIONS}|{LEAD}\p{{L}}+|\p{{N}}|{SYMBOLS}[\r\n]*|{SPACES}"
QWEN35 = QWEN2.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
LLAMA3 = QWEN2.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
TEKKEN = rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}|{SYMBOLS}[\r\n/]*|{SPACES}"
GPT_OSS = (
    rf"{LEAD}{UPPER}*{LOWER}+{CONTRACTIONS}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTIONS}?"
    rf"|\p{{N}}{{1,3}}|{SYMBOLS}[\r\n/]*|{SPACES}"
)
DEEPSEEK3 = [
    r"\p{N}{1,3}",
    "[一-龥぀-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    rf"| ?[\p{{P}}\p{{S}}]+[\r\n]*|{SPACES}",
]
DEEPSEEK_CODER = ["[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[一-龥ࠀ-一가-퟿]+"]


def step(kind, **settings):
    return {"type": kind, **settings}


def normalizers(*steps):
    return step("Sequence", normalizers=list(steps))


def splitters(*steps):
    return step("Sequence", pretokenizers=list(steps))


def decoders(*steps):
    return step("Sequence", decoders=list(steps))


def replace(old, new, kind="String"):
    return step("Replace", pattern={kind: old}, content=new)


def split(pattern, behavior="Isolated", invert=False, kind="Regex"):
    return step("Split", pattern={kind: pattern}, behavior=behavior, invert=invert)


def byte_level(prefix=False, regex=False):
    return step("ByteLevel", add_prefix_space=prefix, trim_offsets=True, use_regex=regex)


def metaspace(scheme, splits=False):
    return step("Metaspace", replacement="▁", prepend_scheme=scheme, split=splits)


def template(before, after=()):
    """Both are lists of a spelling and its id."""

    def pieces(tokens):
        return [{"SpecialToken": {"id": name, "type_id": 0}} for name, _ in tokens]

    single = [*pieces(before), {"Sequence": {"id": "A", "type_id": 0}}, *pieces(after)]
    special = {name: {"id": name, "ids": [id], "tokens": [name]} for name, id in [*before, *after]}
    return step("TemplateProcessing", single=single, pair=single, special_tokens=special)


def added(content, *flags):
    names = ["special", "normalized", "single_word", "lstrip", "rstrip"]
    return {"id": 0, "content": content} | {name: name in flags for name in names}


def byte_pipeline(*steps, **rest):
    return {"pre_tokenizer": splitters(*steps), "decoder": byte_level(), **rest}


PIECE_DECODERS = [replace("▁", " "), step("ByteFallback"), step("Fuse")]
LLAMA_DECODER = decoders(*PIECE_DECODERS, step("Strip", content=" ", start=1, stop=0))
DIGITS = step("Digits", individual_digits=True)
BOS = template([("<s>", 1)])

BYTE_PIPELINES = {
    "gpt2": byte_pipeline(byte_level(regex=True), post_processor=byte_level()),
    "prefix_space": byte_pipeline(DIGITS, byte_level(prefix=True, regex=True)),
    "smollm2": byte_pipeline(DIGITS, byte_level(regex=True)),
    "qwen2": byte_pipeline(split(QWEN2), byte_level(), normalizer=step("NFC")),
    "qwen35": byte_pipeline(split(QWEN35), byte_level(), normalizer=step("NFC")),
    "llama3": byte_pipeline(
        split(LLAMA3), byte_level(), post_processor=step("Sequence", processors=[byte_level(), BOS])
    ),
    "phi4": byte_pipeline(split(LLAMA3, "Removed", invert=True), byte_level()),
    "tekken": byte_pipeline(split(TEKKEN), byte_level(), post_processor=BOS),
    "gpt_oss": byte_pipeline(split(GPT_OSS), byte_level()),
    "deepseek3": byte_pipeline(*map(split, DEEPSEEK3), byte_level(), normalizer=normalizers()),
    "deepseek_coder": byte_pipeline(*map(split, DEEPSEEK_CODER), DIGITS, byte_level()),
    "falcon": byte_pipeline(
        step("Punctuation", behavior="Contiguous"),
        byte_level(regex=True),
        step("Digits", individual_digits=False),
        split("[0-9][0-9][0-9]"),
    ),
}
PIECE_PIPELINES = {
    "llama2": {
        "normalizer": normalizers(step("Prepend", prepend="▁"), replace(" ", "▁")),
        "post_processor": BOS,
        "decoder": LLAMA_DECODER,
    },
    "mistral": {
        "pre_tokenizer": metaspace("first"),
        "post_processor": template([("<s>", 1)], [("</s>", 2)]),
        "decoder": LLAMA_DECODER,
    },
    "gemma": {
        "normalizer": replace(" ", "▁"),
        "pre_tokenizer": split(" ", "MergedWithPrevious", kind="String"),
        "decoder": decoders(*PIECE_DECODERS),
    },
    "folded": {
        "normalizer": normalizers(
            step("Strip", strip_left=True, strip_right=True),
            step("NFKC"),
            step("Lowercase"),
            replace(" {2,}", " ", "Regex"),
        ),
        "pre_tokenizer": splitters(DIGITS, metaspace("first", splits=True)),
        "decoder": decoders(metaspace("first"), step("ByteFallback")),
    },
    "always": {"pre_tokenizer": metaspace("always", splits=True), "decoder": metaspace("always")},
    "never": {"pre_tokenizer": metaspace("never"), "decoder": metaspace("never")},
    "no_decoder": {"pre_tokenizer": step("WhitespaceSplit")},
}
PIPELINES = BYTE_PIPELINES | PIECE_PIPELINES

PROSE = """\
The swift doesn't land: it eats, drinks and SLEEPS on the wing. We've seen 10 months, 200,000 km!
I'M told they'll fly at 111.6 km/h; she'd say it's nearer 70 mph. See https://example.org/a?b=1#c
def glide(wingSpan, HTTPServer):\r\n\tif wingSpan >= 0x2A:  # über naïve café\n        return [1, 2]
{"name": "get_weather", "arguments": {"city": "São Paulo", "days": 1234567}}   \n\n\n- **bold**
雨燕は空で眠る。普通楼燕一生大部分时间都在飞行，칼새는 하늘에서 잔다. Стрижи спят в полёте.
السمامة تنام في الجو ٣٤٥ बतासी उड़ते हुए सोती है นกแอ่นบินเร็ว Chim én bay về ΟΔΟΣ İstanbul ½ Ⅷ
👩‍👩‍👧 🇧🇷 ✨ e\u0301 a\u0323\u0307 ﬁ ＜ｓ＞ ▁under▁ 'ſ 'K
"""
WORDS = PROSE.split(" ")
ODD_SPACES = " \t\n\r\x0b\x0c\x1c\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u3000\ufeff\0"
BLOCKS = [
    (0x20, 0x7F),
    (0x0, 0x250),
    (0x300, 0x370),
    (0x370, 0x3400),
    (0x1100, 0x1200),
    (0x4E00, 0xD800),
    (0xE000, 0x10000),
    (0x10000, 0x20000),
    (0x20000, 0x110000),
]


def random_text(rng, extra=()):
    def part():
        kind = rng.randrange(6)
        if kind == 0 and extra:
            return rng.choice(extra)
        if kind <= 1:
            return "".join(chr(rng.randrange(*rng.choice(BLOCKS))) for _ in range(rng.randrange(6)))
        if kind == 2:
            return rng.choice(rng.choice([" ", "\n", ODD_SPACES])) * rng.choice([1, 1, 1, 2, 3, 40])
        return rng.choice(["", " "]) + rng.choice(WORDS)

    return "".join(part() for _ in range(rng.randrange(1, 20)))


def sample_texts(count, extra=(), seed=0):
    rng = random.Random(seed)
    fixed = ["", " ", PROSE, unicodedata.normalize("NFD", PROSE), "a" * 3000, " " * 3000 + "a"]
    return fixed + [random_text(rng, extra) for _ in range(count)]


@functools.cache
def trained(byte_alphabet):
    """Trained on whole texts, so that merges cross the places where a pipeline should cut."""
    tokenizer = Tokenizer(models.BPE())
    texts = sample_texts(400, seed=1)[6:]
    settings = {"special_tokens": ["<unk>", "<s>", "</s>"], "show_progress": False}
    if byte_alphabet:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        settings["initial_alphabet"] = pre_tokenizers.ByteLevel.alphabet()
    else:
        texts = [text.replace(" ", "▁") for text in texts]
        settings["special_tokens"] += [f"<0x{byte:02X}>" for byte in range(256)]
        settings["initial_alphabet"] = list(set(PROSE))
        settings["limit_alphabet"] = len(set(PROSE)) + 20
    tokenizer.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=2500, **settings))
    return tokenizer.to_str()


def small_tokenizer(name, **changes):
    document = json.loads(trained(name in BYTE_PIPELINES)) | {"pre_tokenizer": None}
    document["added_tokens"] = document["added_tokens"][:3]
    if name in PIECE_PIPELINES:
        document["model"] |= {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"}
    return json.loads(json.dumps(document | PIPELINES[name] | changes))


def oracle(document):
    return Tokenizer.from_str(json.dumps(document))


class Driver:
    def __init__(self, build, folder):
        self.program = build / "tests" / "tokenizer_driver"
        self.path = folder / "tokenizer.json"
        self.requests = folder / "requests.json"

    def run(self, document, requests=()):
        """`document` may be the file's bytes."""
        raw = document if isinstance(document, bytes) else json.dumps(document).encode()
        self.path.write_bytes(raw)
        self.requests.write_text(json.dumps(requests))
        return subprocess.run([self.program, self.path, self.requests], capture_output=True)

    def answers(self, document, requests):
        result = self.run(document, requests)
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    def encode(self, document, texts, add_special=False, untrusted=None):
        requests = [
            {"text": text, "add_special": add_special, "untrusted": ranges}
            for text, ranges in zip(texts, untrusted or [[]] * len(texts), strict=True)
        ]
        return self.answers(document, requests)

    def decode(self, document, id_lists, skip_special=False):
        """The deltas for each list, every one of which must be valid UTF-8."""
        requests = [{"ids": ids, "skip_special": skip_special} for ids in id_lists]
        answers = self.answers(document, requests)
        return [[bytes.fromhex(delta).decode() for delta in deltas] for deltas in answers]

    def check_encoding(self, document, texts, add_special=False, library=None):
        library = library or oracle(document)
        id_lists = self.encode(document, texts, add_special)
        for text, ids in zip(texts, id_lists, strict=True):
            expected = library.encode(text, add_special_tokens=add_special).ids
            if ids != expected:
                raise AssertionError(f"{text[:300]!a} gives {ids[:200]}, not {expected[:200]}")
        return id_lists

    def check_decoding(self, document, id_lists, skip_special=False, library=None):
        library = library or oracle(document)
        for ids, deltas in zip(
            id_lists, self.decode(document, id_lists, skip_special), strict=True
        ):
            assert "".join(deltas) == library.decode(ids, skip_special_tokens=skip_special), ids

    def check(self, document, texts):
        library = oracle(document)
        id_lists = self.check_encoding(document, texts, add_special=True, library=library)
        self.check_decoding(document, id_lists, library=library)
