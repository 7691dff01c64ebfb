"""Schemas' grammars beside the `jsonschema` package, on a real vocabulary."""

import json
import random
import re
import subprocess

import jsonschema
import pytest
from schema_cases import INTEGER, STRING, SUMS, WHOLES, nested_sum, record, typed, varied_cases
from scripted import gemma_notation
from tokenizers.pre_tokenizers import ByteLevel

JSON, GEMMA, XML = range(3)


@pytest.fixture(scope="module")
def ask(build, smollm2, tmp_path_factory):
    """Sends requests to the driver. Its tokenizer has few words, and the ends of strings."""
    spec = json.loads((smollm2 / "tokenizer.json").read_text())
    bpe = spec["model"]
    bpe["vocab"] = {word: id for word, id in bpe["vocab"].items() if id < 3000}
    bpe["merges"] = [m for m in bpe["merges"] if "".join(m).replace(" ", "") in bpe["vocab"]]
    missing = sorted(set(ByteLevel.alphabet()) - set(bpe["vocab"]))
    bpe["vocab"] |= {word: 3000 + at for at, word in enumerate(missing)}
    for at, (text, special) in enumerate([('<|"|>', True), ("\n</parameter>\n", False)]):
        token = {"id": len(bpe["vocab"]) + at, "content": text, "special": special}
        spec["added_tokens"].append(spec["added_tokens"][0] | token)
    path = tmp_path_factory.mktemp("grammar") / "tokenizer.json"
    path.write_text(json.dumps(spec))

    def send(requests):
        lines = "".join(json.dumps(request) + "\n" for request in requests)
        command = [build / "tests/grammar_driver", path, "<|im_end|>"]
        done = subprocess.run(command, input=lines.encode(), capture_output=True)
        answers = [json.loads(line) for line in done.stdout.splitlines()]
        assert done.returncode == 0, (done.stderr, requests[len(answers) :][:1])
        return answers

    return send


def validator(schema):
    kind = jsonschema.validators.validator_for(schema)
    return kind(schema, format_checker=kind.FORMAT_CHECKER)


def test_walks_are_valid_and_valid_values_are_accepted(ask):
    cases = varied_cases(220)
    styles = [{}, {"separators": (",", ":")}, {"indent": 1}]
    requests = [
        {
            "schema": schema,
            "seed": seed,
            "walks": 3,
            "texts": [json.dumps(v, ensure_ascii=False, **s) for v in values for s in styles],
        }
        for seed, (schema, values) in enumerate(cases)
    ]
    ended = 0
    for request, answer in zip(requests, ask(requests), strict=True):
        assert "error" not in answer, request
        for text in request["texts"] + answer["walks"]:
            validator(request["schema"]).validate(json.loads(text))
        assert all(answer["accepted"]), request
        ended += len(answer["walks"])
    assert ended > 600


def test_a_damaged_value_is_accepted_only_if_it_is_valid(ask):
    rng = random.Random(2)

    def damage(text):
        at = rng.randrange(len(text) + 1)
        return text[:at] + rng.choice(["", *'0 9-.e",:]}a\\\n']) + text[at + rng.randint(0, 1) :]

    requests = [
        {"schema": schema, "texts": [damage(json.dumps(rng.choice(values))) for _ in range(15)]}
        for schema, values in varied_cases(80)
    ]
    verdicts = []
    for request, answer in zip(requests, ask(requests), strict=True):
        verdicts += answer["accepted"]
        for text, accepted in zip(request["texts"], answer["accepted"], strict=True):
            assert not accepted or validator(request["schema"]).is_valid(json.loads(text)), text
    assert 100 < sum(verdicts) < len(verdicts) - 100


def test_bounds_are_exact(ask):
    rng = random.Random(3)
    points = [-1000, -101, -100, -10.5, -1, -0.05, 0, 0.001, 0.1, 0.15, 1, 9, 10, 99.9, 100, 1234]
    numbers = sorted({round(point + step, 4) for point in points for step in (-1, -0.001, 0, 1)})
    requests = []
    for _ in range(150):
        low, high = sorted(rng.sample(points, 2))
        schema = typed(rng.choice(["integer", "number"]))
        schema[rng.choice(["minimum", "exclusiveMinimum", "title"])] = low
        schema[rng.choice(["maximum", "exclusiveMaximum", "description"])] = high
        requests.append({"schema": schema, "texts": [f"{number:.8g}" for number in numbers]})
    for request, answer in zip(requests, ask(requests), strict=True):
        expected = [validator(request["schema"]).is_valid(number) for number in numbers]
        assert answer.get("accepted", [False] * len(numbers)) == expected, request["schema"]


def test_patterns_match_as_in_python(ask):
    rng = random.Random(4)

    def pattern(depth):
        atoms = ["a", "b", ".", "[^a]", "[b-c]", r"\d"]
        atoms += [f"({pattern(depth - 1)}|{pattern(depth - 1)})"] * 2 if depth else []
        counts = ["", "", "", "*", "+?", "?", "{2}", "{1,2}", "{2,}"]
        return "".join(rng.choice(atoms) + rng.choice(counts) for _ in range(rng.randint(1, 3)))

    words = ["".join(rng.choices("abc1", k=rng.randint(0, 6))) for _ in range(40)]
    starts = ["", "^", "^", "^(?!a)", "^(?=.*1)"]
    schemas = [
        typed("string", pattern=rng.choice(starts) + pattern(1) + rng.choice(["", "$"]))
        | {"minLength": rng.randint(0, 3), "maxLength": rng.randint(3, 7)}
        for _ in range(150)
    ]
    texts = [json.dumps(word) for word in words]
    answers = ask([{"schema": schema, "texts": texts, "walks": 1} for schema in schemas])
    for schema, answer in zip(schemas, answers, strict=True):
        expected = [validator(schema).is_valid(word) for word in words]
        assert answer.get("accepted", [False] * len(words)) == expected, schema


def test_escapes_and_whitespace(ask):
    texts = {
        r'["\u00e9\ud83d\udc26\/"]': True,
        r'["\ud83d"]': False,
        r'["\udc26"]': False,
        '["\n"]': False,
        '["<|im_start|>"]': False,
        '[\n    "a",\n\t"b"\n]': True,
        '[\n\n\n"a"]': False,
        "[\n" + " " * 49 + "]": False,
        "[]\n": False,
    }
    [answer] = ask([{"schema": typed("array", items=STRING), "texts": list(texts)}])
    assert dict(zip(texts, answer["accepted"], strict=True)) == texts


CALL = record(
    ["path", "count"],
    path=typed("string", minLength=1),
    count=typed("integer", maximum=9),
    mode={"enum": ["r", "w"]},
    edits=typed("array", items=record(old=STRING, new=STRING)),
)


def xml_notation(arguments):
    return "".join(
        f"<parameter={key}>\n{value if isinstance(value, str) else json.dumps(value)}\n"
        "</parameter>\n"
        for key, value in arguments.items()
    )


def read_xml(text):
    pairs = re.findall(r"<parameter=(\w+)>\n(.*?)\n</parameter>\n", text, re.S)
    return {key: raw if key in ("path", "mode") else json.loads(raw) for key, raw in pairs}


def read_gemma(text):
    parts = text.split('<|"|>')
    parts[0::2] = [re.sub(r"(\w+):", r'"\1":', part) for part in parts[0::2]]
    parts[1::2] = map(json.dumps, parts[1::2])
    return json.loads("".join(parts))


@pytest.mark.parametrize(
    "notation, write, read",
    [
        (JSON, json.dumps, json.loads),
        (GEMMA, gemma_notation, read_gemma),
        (XML, xml_notation, read_xml),
    ],
)
def test_arguments_in_each_notation(ask, notation, write, read):
    calls = [
        {"path": ' a "b"\n</p>\n', "count": 9},
        {"edits": [{"new": "", "old": "x"}], "count": -1, "mode": "w", "path": "007"},
        {"path": "a"},
        {"path": "", "count": 1},
        {"path": "a", "count": 10},
        {"path": "a", "count": 1, "mode": "x"},
    ]
    request = {"schema": CALL, "notation": notation, "arguments": True, "walks": 150}
    [answer] = ask([request | {"texts": [write(call) for call in calls]}])
    assert answer["accepted"] == [validator(CALL).is_valid(call) for call in calls]
    assert len(answer["walks"]) > 100
    for text in answer["walks"]:
        validator(CALL).validate(read(text))


def doubling(keyword, levels):
    """Each level refers twice to the next."""
    defs = {f"d{i}": {keyword: [{"$ref": f"#/$defs/d{i + 1}"}] * 2} for i in range(levels)}
    return {"$ref": "#/$defs/d0", "$defs": defs | {f"d{levels}": INTEGER}}


REFUSED = [
    ("if", {"if": STRING, "then": {"minLength": 1}}),
    ("not", {"not": {"const": 1}}),
    ("contains", record(a=typed("array", contains=INTEGER))),
    ("uniqueItems", typed("array", items=STRING, uniqueItems=True)),
    ("dependentRequired", {"dependentRequired": {"a": ["b"]}}),
    ("unevaluatedProperties", {"unevaluatedProperties": False}),
    ("minProperties", typed("object", minProperties=2)),
    ("oneOf", {"oneOf": [INTEGER, typed("number")]}),
    ("oneOf", {"oneOf": [record(a=INTEGER), record([], b=INTEGER)]}),
    ("multipleOf", typed("number", multipleOf=0.01)),
    ("$ref", {"$ref": "other.json#/a"}),
    ("$ref", {"$ref": "#/$defs/absent"}),
    ("$ref", {"$ref": "#"}),
    ("type", typed("text")),
    ("required", {"required": [1]}),
    ("maxLength", {"maxLength": -1}),
    ("minimum", {"minimum": "1"}),
    ("properties", {"properties": {"a": 1}}),
    *(
        ("pattern", {"pattern": p})
        for p in [r"(a)\1", r"\bx", "a(?=b)", "(?i)a", "(", "a)", "[a", "*"]
    ),
    # Too much work.
    ("pattern", {"pattern": "a.{40}$"}),
    ("pattern", {"pattern": "((((){999}){999}){999}){999}"}),
    ("pattern", {"pattern": "(" * 5000}),
    ("minLength", {"minLength": 10**9}),
    ("enum", {"enum": list(range(30000))}),
]


def test_a_refusal_names_the_keyword(ask):
    answers = ask([{"schema": schema} for _, schema in REFUSED])
    for (keyword, schema), answer in zip(REFUSED, answers, strict=True):
        assert f'cannot enforce "{keyword}"' in answer.get("error", ""), schema


def test_schemas_that_nothing_satisfies(ask):
    schemas = [False, {"enum": []}, typed("integer", minimum=2, maximum=1), record(a={"$ref": "#"})]
    for answer in ask([{"schema": schema} for schema in schemas]):
        assert "no value satisfies it" in answer["error"]


def test_large_schemas_are_served_or_refused(ask):
    chain = {f"d{i}": record([], a={"$ref": f"#/$defs/d{(i + 1) % 2000}"}) for i in range(2000)}
    served = [
        doubling("anyOf", 60),
        {"anyOf": [{"$ref": "#"}, INTEGER]},
        {"$ref": "#/$defs/d0", "$defs": chain},
        record([], **{f"key{i}": INTEGER for i in range(2000)}),
        {"enum": [f"value {i}" for i in range(5000)]},
        typed("array", items=INTEGER, maxItems=10**12),
    ]
    for answer in ask([{"schema": schema, "walks": 1} for schema in served]):
        assert answer["walks"]
    branches = [{"anyOf": [{"minimum": i}, {"maximum": -i}]} for i in range(30)]
    for answer in ask([{"schema": doubling("allOf", 28)}, {"schema": {"allOf": branches}}]):
        assert "too large or too complex" in answer["error"]


def test_alternatives_that_begin_alike_nest_deeply(ask):
    assert ask([{"schema": SUMS, "texts": [json.dumps(nested_sum(200))]}])[0]["accepted"] == [True]


def test_a_schema_with_too_many_ways_to_go_on_fails_its_reply(ask):
    schema = {"anyOf": [typed("string", maxLength=100 + i) for i in range(3000)]}
    with pytest.raises(AssertionError, match="too many ways to go on"):
        ask([{"schema": schema, "walks": 1}])


def test_a_want_of_memory_is_a_clean_error(ask):
    requests = [
        {"schema": schema, "starve": json.dumps(values[0])} for schema, values in WHOLES[1:4]
    ]
    for answer in ask(requests):
        assert answer["failures"] > 50


def test_a_long_string_ends_at_its_exact_limit(ask):
    """On the way the automaton is forgotten and rebuilt many times."""
    schema = typed("array", items=record(a=typed("string", maxLength=8000)))
    texts = [json.dumps([{"a": "x" * length}]) for length in (8000, 8001)]
    assert ask([{"schema": schema, "texts": texts}])[0]["accepted"] == [True, False]
