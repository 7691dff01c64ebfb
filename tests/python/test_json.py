"""JSON, text files and UTF-8, against Python's."""

import codecs
import itertools
import json
import math
import os
import random
import re
import struct
import subprocess
from fractions import Fraction

import numpy as np
import pytest

CHARACTERS = 'ab"\\/\0\b\f\n\r\t\x1f\x7f\x80é\u07ff\u0800\u2028\ud7ff\ue000\ufeff\uffff😀\U0010ffff'
FRAGMENTS = [b"\\ud83d", b"\\ude00", b"\\u00", b"NaN", b"-Infinity", b"\xed\xa0\x80", b"\xc0\x80"]
FRAGMENTS += [bytes([byte]) for byte in b'{}[],:"\\-+.eE019 \t\r\n\0\x0c\x80\xffutx']


class Number(str):
    """A number's text, which the parser keeps."""


@pytest.fixture(scope="module")
def driver(build):
    return build / "tests/json_driver"


def answers(driver, mode, cases, **variables):
    lines = "".join(case.hex() + "\n" for case in cases).encode()
    output = subprocess.check_output([driver, mode], input=lines, env=os.environ | variables)
    return zip(cases, output.decode().split("\n")[:-1], strict=True)


def read_file(driver, mode, path, contents):
    path.write_bytes(contents)
    return subprocess.run([driver, mode, path], capture_output=True)


def compact(value):
    if isinstance(value, Number):
        return value
    if isinstance(value, list):
        return "[" + ",".join(map(compact, value)) + "]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{compact(item)}" for key, item in value.items()) + "}"
    return re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(value, ensure_ascii=False))


def expected_tree(document, allow_non_finite):
    """What the driver should write, or None if it should refuse."""

    def constant(text):
        if not allow_non_finite:
            raise ValueError(text)
        return Number(text)

    try:
        tree = json.loads(
            document.decode("utf-8-sig"),
            parse_int=Number,
            parse_float=Number,
            parse_constant=constant,
            object_pairs_hook=lambda pairs: {compact(key): value for key, value in pairs},
        )
    except ValueError:
        return None
    return compact(tree)


def random_text(rng):
    return "".join(rng.choices(CHARACTERS, k=rng.choice([0, 1, 1, 2, 5, 40])))


def random_double(rng):
    return struct.unpack("d", rng.randbytes(8))[0]


def random_value(rng, depth=0):
    kind = rng.randrange(6 if depth < 3 else 4)
    size = rng.choice([0, 1, 2, 3, 60 if depth == 2 else 4])
    if kind == 5:
        return {random_text(rng): random_value(rng, depth + 1) for _ in range(size)}
    if kind == 4:
        return [random_value(rng, depth + 1) for _ in range(size)]
    literal = rng.choice([None, True, False, 0, -0.0, 2**64 - 1])
    return [literal, rng.randrange(-1000, 1000), random_double(rng), random_text(rng)][kind]


def random_document(rng):
    indent = rng.choice([None, 1, "\t"])
    text = json.dumps(random_value(rng), ensure_ascii=rng.random() < 0.5, indent=indent)
    return rng.choice([b"", codecs.BOM_UTF8]) + text.replace("\n", "\r\n").encode()


def mutate(rng, document):
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(len(document) + 1)
        rest = document[at + rng.choice([0, 0, 1, 3, len(document)]) :]
        document = document[:at] + rng.choice([b"", rng.choice(FRAGMENTS)]) + rest
    return document


def check_documents(driver, mode, documents):
    refused = 0
    for document, answer in answers(driver, mode, documents):
        expected = expected_tree(document, allow_non_finite=mode != "strict")
        assert (None if answer.startswith("error: ") else answer) == expected, document
        refused += expected is None
    return refused


def test_random_documents(driver):
    rng = random.Random(1)
    assert check_documents(driver, "config", [random_document(rng) for _ in range(1500)]) == 0


@pytest.mark.parametrize("mode", ["strict", "config"])
def test_mutated_documents(driver, mode):
    rng = random.Random(mode)
    seeds = [document for _ in range(500) if len(document := random_document(rng)) < 300]
    documents = [mutate(rng, rng.choice(seeds)) for _ in range(12_000)]
    assert 0 < check_documents(driver, mode, documents) < len(documents)


def test_every_short_number_like_text(driver):
    texts = (itertools.product(b"01-+.eE", repeat=length) for length in range(6))
    check_documents(driver, "strict", [bytes(text) for text in itertools.chain(*texts)])


def test_surrogates(driver):
    pairs = json.dumps("".join(map(chr, range(0x10000, 0x110000, 17))))
    units = ["\\ud800", "\\uDBFF", "\\udc00", "\\uDFFF", "\\u0041", "\\n", "x"]
    mixed = ['"' + "".join(three) + '"' for three in itertools.product(units, repeat=3)]
    assert check_documents(driver, "strict", [text.encode() for text in [pairs, *mixed]]) == 0


def test_repeated_keys(driver):
    rng = random.Random(2)
    documents = [rb'{"role": 1, "role\u0000x": 2, "r\u006fle": 3, "": 4, "": 5}']
    for count in [*range(1, 60), 20_000]:
        members = (f'"{rng.randrange(count)}": {number}' for number in range(count))
        documents.append(("{" + ",".join(members) + "}").encode())
    assert check_documents(driver, "strict", documents) == 0


def test_errors_give_pythons_position(driver):
    documents = ['{"é": 1,\r\n "b": ]', '[1,\n\n"é" 2]', '{"a" 1}', "[1] x", '["a\nb"]', "[", "{1}"]
    for document, answer in answers(driver, "strict", [text.encode() for text in documents]):
        with pytest.raises(json.JSONDecodeError) as caught:
            json.loads(document)
        assert f"line {caught.value.lineno}, column {caught.value.colno}:" in answer


def number_fields(driver, texts, **variables):
    cases = [text.encode() for text in texts]
    for case, answer in answers(driver, "number", cases, **variables):
        yield case.decode(), *answer.split()


def test_doubles_print_as_repr(driver):
    rng = random.Random(3)
    powers = [2.0**power for power in range(-1074, 1024)]
    powers += [float(f"1e{power}") for power in range(-323, 309)]
    values = powers + [math.nextafter(value, to) for value in powers for to in (0, math.inf)]
    values += [random_double(rng) for _ in range(10_000)] + [-0.0, math.inf, -math.inf, math.nan]
    values += [round(rng.uniform(-1e4, 1e4), rng.randrange(8)) for _ in range(2000)]
    for text, as_double, _, _ in number_fields(driver, map(json.dumps, values)):
        assert as_double == repr(float(text))


def test_floats_are_short_and_read_back(driver):
    bits = np.random.default_rng(4).integers(0, 0x7F800000, 10_000, dtype=np.uint32)
    powers = np.arange(255, dtype=np.uint32) << 23
    values = np.concatenate([bits, powers, powers + 1, powers + 0x7FFFFF]).view(np.float32)
    for text, _, as_float, _ in number_fields(driver, (repr(float(x)) for x in values)):
        assert float(as_float) == float(str(np.float32(text)))


def test_float_survives_being_read_as_a_double(driver):
    # Its shortest form, 7.038531e-26, becomes its neighbour when it is rounded twice.
    value = np.uint32(0x15AE43FD).view(np.float32)
    ((_, _, as_float, _),) = number_fields(driver, [repr(float(value))])
    assert np.float32(json.loads(as_float)) == value


def test_whole_numbers_are_exact(driver):
    wholes = ["0", "3", "120", "9007199254740993", *(str(2**63 + step) for step in (-1, 0, 1))]
    fractions = ["", ".0", ".5", ".050", ".00000000000000000000001"]
    exponents = ["", "e0", "E+1", "e-1", "e2", "e-2", "e18", "e19", "e23", "e-400", "e400"]
    texts = map("".join, itertools.product(["", "-"], wholes, fractions, exponents))
    for text, _, _, as_int in number_fields(driver, texts):
        exact = Fraction(text)
        fits = exact.denominator == 1 and -(2**63) <= exact < 2**63
        assert as_int == (str(exact) if fits else "null"), text
    huge = "9" * 30
    extremes = {f"0e{huge}": "0", f"0e-{huge}": "0", f"1e{huge}": "null", f"1e-{huge}": "null"}
    extremes |= {"NaN": "null", "-Infinity": "null"}
    assert {text: as_int for text, *_, as_int in number_fields(driver, extremes)} == extremes


def test_numbers_ignore_the_locale(driver, tmp_path):
    subprocess.run(["localedef", "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "comma"], check=True)
    variables = {"LOCPATH": str(tmp_path), "LC_ALL": "comma"}
    assert (
        subprocess.check_output(["locale", "decimal_point"], env=os.environ | variables) == b",\n"
    )
    # With LOCPATH set, glibc leaks a copy of it while libcurl's dependencies start.
    # The suppression finds that function by the symbols in libc6-dbg.
    (tmp_path / "leaks").write_text("leak:__argz_add_sep\n")
    variables["LSAN_OPTIONS"] = f"suppressions={tmp_path / 'leaks'}"
    for text, *printed, _ in number_fields(driver, ["1234.5", "1.25e-07"], **variables):
        assert printed == [text, text]


def test_bad_utf8_is_replaced_as_python_does(driver):
    edges = bytes.fromhex("22 7f 80 8f 90 9f a0 bf c1 c2 df e0 e1 ed ef f0 f1 f4 f5")
    rng = random.Random(5)
    cases = [bytes(three) for three in itertools.product(edges, repeat=3)]
    cases += [bytes(rng.choices(edges, k=12)) for _ in range(5000)] + [bytes(range(256))]
    for case, answer in answers(driver, "string", cases):
        assert answer == json.dumps(case.decode(errors="replace"), ensure_ascii=False)


@pytest.mark.parametrize(
    "mark, encoding", [("", "utf-8"), *(("\ufeff", f"utf-{x}") for x in ("8", "16-le", "16-be"))]
)
def test_file_encodings(driver, tmp_path, mark, encoding):
    rng = random.Random(6)
    text = json.dumps([random_value(rng) for _ in range(50)], indent=2, ensure_ascii=False)
    windows = text.replace("\n", "\r\n")
    contents = (mark + windows).encode(encoding)
    assert read_file(driver, "text", tmp_path / "file", contents).stdout.decode() == text
    assert read_file(driver, "indent", tmp_path / "file", contents).stdout.decode() == text


@pytest.mark.parametrize(
    "contents, expected",
    [(b'"caf\xe9"', "not UTF-8"), (b"\xff\xfe1\x002", "UTF-16"), (b"", "line 1, column 1")],
)
def test_bad_file_is_named(driver, tmp_path, contents, expected):
    message = read_file(driver, "indent", tmp_path / "file", contents).stderr.decode()
    assert message.startswith(f"{tmp_path / 'file'}: ") and expected in message


def test_memory_for_a_large_tokenizer(driver, tmp_path):
    words = [f"▁w{number:x}" for number in range(262_144)]
    vocabulary = ",\n".join(f'      "{word}": {number}' for number, word in enumerate(words))
    merges = ",\n".join(f'      [\n        "{word}",\n        "x"\n      ]' for word in words * 2)
    contents = f'{{"vocab": {{{vocabulary}}}, "merges": [{merges}]}}'.encode()
    peak = int(read_file(driver, "peak", tmp_path / "file", contents).stdout)
    assert peak < 4 * len(contents)  # The text itself is one of the four.
