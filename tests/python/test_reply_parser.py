"""Thinking and tool calls, told from text: examples of what models write, and properties."""

import json
import random
import re
import subprocess
from dataclasses import dataclass, field

import pytest
from jinja_oracle import ENVIRONMENT
from scripted import SYNTAXES

Q = '<|"|>'
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
TOOLS = {
    "f": {
        "properties": {
            "s": STRING,
            "t": STRING,
            "n": INTEGER,
            "yes": {"type": "boolean"},
            "list": {"type": "array", "items": STRING},
            "inner": {"$ref": "#/$defs/inner"},
            "maybe": {"anyOf": [STRING, {"type": "null"}]},
            "either": {"type": ["string", "integer"]},
            "level": {"enum": ["1", "2"]},
            "loop": {"$ref": "#/properties/loop"},
            "filter[a:b]": STRING,
        },
        "$defs": {"inner": {"type": "object", "properties": {"s": STRING, "n": INTEGER}}},
    }
}


@dataclass
class Parsed:
    text: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)  # Broken arguments stay text.


def gather(pieces):
    parsed, name, arguments = Parsed(), None, ""
    for kind, text in pieces:
        assert (name is None) == (kind in ("text", "reasoning", "start"))
        if kind in ("text", "reasoning"):
            setattr(parsed, kind, getattr(parsed, kind) + text)
        elif kind == "start":
            name, arguments = text, ""
        elif kind == "arguments":
            arguments += text
        else:
            parsed.calls.append((name, json.loads(arguments) if kind == "end" else arguments))
            name = None
    assert name is None
    return parsed


@pytest.fixture(scope="module")
def pieces_of(build):
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(build / "tests/reply_parser_driver", **streams) as driver:

        def run(syntax, parts, tools=TOOLS, in_thought=False, ends_turn=True):
            request = {"syntax": syntax, "parts": parts, "tools": tools}
            request |= {"in_thought": in_thought, "ends_turn": ends_turn}
            print(json.dumps(request), file=driver.stdin, flush=True)
            return json.loads(driver.stdout.readline())

        yield run
    assert driver.returncode == 0


@pytest.fixture(scope="module")
def parse(pieces_of):
    """Also holds every input to giving the same, whole and split at random."""
    draw = random.Random(1)

    def run(syntax, text, **options):
        cuts = sorted(draw.choices(range(len(text) + 1), k=draw.randint(1, min(len(text) + 1, 99))))
        parts = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        whole = gather(pieces_of(syntax, [text], **options))
        assert gather(pieces_of(syntax, parts, **options)) == whole, parts
        return whole

    return run


def gemma(body):
    return f"<|tool_call>call:f{body}<tool_call|>"


def xml(*parameters):
    body = "".join(f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in parameters)
    return f"<tool_call>\n<function=f>\n{body}</function>\n</tool_call>"


@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        ("", {}),
        ("{s:\"a\\n\\d\",t:'it\\'s'}", {"s": "a\n\\d", "t": "it's"}),
        ('{"s": "a", "n": 3,}', {"s": "a", "n": 3}),
        (f"{{s={Q}a\\n{Q}, n=3}}", {"s": "a\\n", "n": 3}),
        (
            '(s="a)", yes=True, inner={s: "b", n: None})',
            {"s": "a)", "yes": True, "inner": {"s": "b", "n": None}},
        ),
        ('({list:["a", b]})', {"list": ["a", "b"]}),
        (
            f"{{s:007,t:12,n:{Q}3{Q},inner:{{s:4}}}}",
            {"s": "007", "t": "12", "n": 3, "inner": {"s": "4"}},
        ),
        (f"{{s:New York{Q},n:3}}", {"s": "New York", "n": 3}),
        (f"{{s:{Q}Oslo}}", {"s": "Oslo"}),
        (f"{{inner:{{s:{Q}Oslo}}}}", {"inner": {"s": "Oslo"}}),
        (f"{{s:{Q}Oslo,t:{Q}C{Q}}}", {"s": "Oslo", "t": "C"}),
        (f"{{s:{Q}a,t:{Q}}}", {"s": "a,t:"}),
        (f"{{filter[a:b]:{Q}x{Q}}}", {"filter[a:b]": "x"}),
    ],
)
def test_gemmas_drifts_parse(parse, body, arguments):
    assert parse("gemma", gemma(body)) == Parsed(calls=[("f", arguments)])


@pytest.mark.parametrize(
    ("syntax", "text"),
    [
        ("gemma", gemma(f"{{s:{Q}Oslo,n:3}}")),
        ("gemma", gemma(f'{{s:{Q}Oslo"}}')),
        ("gemma", gemma("{n:1 s:2}")),
        ("gemma", gemma("{n:three}")),
        ("gemma", gemma("{{{")),
        ("gemma", gemma('("positional")')),
        ("gemma", f"<|tool_call>call:f{{s:{Q}never ends"),
        ("gemma", "<|tool_call>"),
        ("json", "Write <tool_call> and then JSON.\n"),
        ("json", '<tool_call>\n{"arguments": {}}\n</tool_call>'),
        ("json", '<tool_call>\n{"name": "f", "arguments": "no object"}\n</tool_call>'),
        ("json", "Tags such as <think> and </think> stay."),
        ("xml", "<tool_call>\n<function=f>\nnonsense</function>\n</tool_call>"),
        ("xml", "<function=undeclared>\n</function>"),
        ("llama", '{"name": "Ann", "age": 3}'),
        ("llama", 'Send {"name": "f", "parameters": {}} to call it.'),
        ("llama", '```json\n{"name": "f", "parameters": {}}\n```'),
        ("generic", "  spaces and <think>tags</think> \n"),
    ],
)
def test_what_is_no_clear_call_comes_back_as_text(parse, syntax, text):
    assert parse(syntax, text) == Parsed(text)


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("s", "007", "007"),
        ("s", "12", "12"),
        ("s", '["a"]', '["a"]'),
        ("s", "\n    indented\n\n", "\n    indented\n\n"),
        ("s", "", ""),
        ("s", "a\n</parameter>\nb</tool_call>", "a\n</parameter>\nb</tool_call>"),
        ("n", " 12 ", 12),
        ("n", "twelve", "twelve"),
        ("yes", "False", False),
        ("list", "['a', 1]", ["a", "1"]),
        ("list", "[unclosed", "[unclosed"),
        ("inner", '{"n": 1}', {"n": 1}),
        ("maybe", "null", None),
        ("maybe", "5", "5"),
        ("either", "5", 5),
        ("either", "007", "007"),
        ("either", "1.5", "1.5"),
        ("level", "1", "1"),
        ("loop", "1", 1),
        ("undeclared", "[1]", [1]),
        ("undeclared", "[a]", "[a]"),
    ],
)
def test_the_schema_gives_xml_its_types(parse, key, text, value):
    (call,) = parse("xml", xml((key, text))).calls
    assert json.dumps(call) == json.dumps(("f", {key: value}))


@pytest.mark.parametrize(
    ("syntax", "text"),
    [
        (
            "xml",
            "<function=f>\n<parameter=s>\na\n</parameter>\n<parameter=n>1</parameter></function>",
        ),
        (
            "xml",
            "<tool_call><function=f><parameter=s>\na\n<parameter=n>\n1\n</function>\n</tool_call>",
        ),
        ("xml", '<tool_call>{"name": "f", "arguments": {"s": "a", "n": 1}}</tool_call>'),
        ("json", '<tool_call>{{"name": "f", "arguments": {"s": "a", "n": 1}}}\n</tool_call>'),
        ("json", '<tool_call>{"arguments": {"s": "a", "n": 1}, "name": "f"}</tool_call>'),
        ("json", '<tool_call>{"name": "f", "arguments": {"s": "a", "n": 1}\n</tool_call>'),
        ("json", '<tool_call>{"name": "f", "arguments": {"s": "a", "n": 1}}}\n</tool_call>'),
        ("json", '<tool_call>{"name": "f", "arguments": "{\\"s\\": \\"a\\", \\"n\\": 1}"}'),
        (
            "llama",
            '<|python_tag|>{"type": "function", "name": "f", "parameters": {"s": "a", "n": "1"}}',
        ),
    ],
)
def test_other_drifts_parse(parse, syntax, text):
    assert parse(syntax, text) == Parsed(calls=[("f", {"s": "a", "n": 1})])


@pytest.mark.parametrize("key", ["s", "maybe"])
def test_a_file_may_quote_a_whole_xml_call(parse, key):
    example = xml(("t", "a"), ("n", "1"))
    for text in [example, f"Write:\n{example}\n{example}\n{'and so on ' * 30}\n", xml()]:
        expected = Parsed(calls=[("f", {key: text, "t": "b"})] * 2)
        assert parse("xml", xml((key, text), ("t", "b")) * 2) == expected
    half = example[: example.index("\n</parameter>")]
    assert parse("xml", xml((key, half))) == Parsed(calls=[("f", {key: half})])


@pytest.mark.parametrize("nothing", ["null", '""', "[]"])
def test_empty_arguments_are_an_empty_object(parse, nothing):
    text = f'<tool_call>\n{{"name": "f", "arguments": {nothing}}}\n</tool_call>'
    assert parse("json", text) == Parsed(calls=[("f", {})])


def test_a_call_to_an_unknown_tool_reaches_the_client(parse):
    assert parse("json", SYNTAXES["json"].call("g", {"a": 1})) == Parsed(calls=[("g", {"a": 1})])


@pytest.mark.parametrize("name", SYNTAXES)
def test_text_on_either_side_of_a_call_stays_apart(parse, name):
    text = f"Before.\n{SYNTAXES[name].call('f', {})}\nAfter."
    assert parse(name, text) == Parsed("Before.\nAfter.", "", [("f", {})])


def test_without_tools_a_call_is_text(parse):
    assert parse("xml", xml(), tools={}) == Parsed(xml())


@pytest.mark.parametrize("name", ["xml", "json", "gemma"])
def test_a_call_in_thinking_counts_only_if_it_ends_the_turn(parse, name):
    syntax = SYNTAXES[name]
    close = "<channel|>" if name == "gemma" else "</think>"
    made = ("f", {"s": "long " * 40})
    call, unknown = syntax.call(*made), syntax.call("g", {})
    sketch = call[: call.index("long") + 4]
    for text, expected in [
        (f"Hm.\n{call}\n", Parsed("", "Hm.", [made])),
        (f"Hm.\n{call}{call}{close}", Parsed("", "Hm.", [made, made])),
        (f"Like {call} or so.", Parsed("", f"Like {call} or so.")),
        (f"Like {call}\n{close}\n\nNo.", Parsed("No.", f"Like {call}")),
        (f"Like {call}{close}{call}", Parsed("", f"Like {call}", [made])),
        (f"Hm.\n{unknown}", Parsed("", f"Hm.\n{unknown}")),
        (f"As {sketch}{close}No.", Parsed("No.", f"As {sketch}")),
        (f"As {sketch}\n{call}", Parsed("", f"As {sketch}", [made])),
    ]:
        assert parse(name, text, in_thought=True) == expected, text
    assert parse(name, call, in_thought=True, ends_turn=False) == Parsed("", call)


@pytest.mark.parametrize("name", ["xml", "json", "gemma"])
def test_a_call_that_is_shown_as_code_is_not_made(parse, name):
    made = ("f", {"s": "long " * 40})
    call = SYNTAXES[name].call(*made)
    for shown in [f"Use `{call}` for it.", f"So:\n```xml\n{call}\n{call}\n```"]:
        assert parse(name, shown) == Parsed(shown)
        assert parse(name, f"{shown}\n{call}\nDone.") == Parsed(f"{shown}\nDone.", "", [made])
    for before in ["An unclosed ```", "See `a`"]:
        assert parse(name, f"{before}\n{call}{call}\n") == Parsed(before, "", [made, made])


@pytest.mark.parametrize(
    ("syntax", "in_thought", "text", "expected"),
    [
        ("json", False, "\n<think>\nA\n\nB\n</think>\n\n  C\n", Parsed("  C\n", "A\n\nB")),
        ("json", False, "<think>\n\n</think>\n\nC", Parsed("C")),
        ("json", False, "</think>\n\nC", Parsed("C")),
        ("xml", True, "<think>\nA</think> C", Parsed("C", "A")),
        ("xml", True, "never closed </thi", Parsed("", "never closed </thi")),
        ("gemma", False, "<|channel>thought\nA\n<channel|>C", Parsed("C", "A")),
        ("gemma", True, "A<channel|>C<channel|> D", Parsed("C D", "A")),
    ],
)
def test_thinking_leaves_no_marker_behind(parse, syntax, in_thought, text, expected):
    assert parse(syntax, text, in_thought=in_thought) == expected


@pytest.mark.parametrize("name", SYNTAXES)
@pytest.mark.parametrize("arguments", [{"s": "x" * 900}, {"list": ["x"] * 900}], ids=["s", "list"])
def test_long_arguments_leave_as_they_come(pieces_of, name, arguments):
    pieces = pieces_of(name, list(SYNTAXES[name].call("f", arguments)))
    lengths = [len(text) for kind, text in pieces if kind == "arguments"]
    assert max(lengths) < 300 and len(lengths) > 600


def test_a_long_call_that_goes_wrong_is_left_broken(parse):
    parsed = parse("gemma", gemma(f"{{s:{Q}{'x' * 99}{Q} oops}}"))
    assert parsed == Parsed("oops}<tool_call|>", "", [("f", f'{{"s":"{"x" * 99}"')])


@pytest.mark.parametrize("name", SYNTAXES)
def test_a_call_that_is_cut_short_is_never_wrong(parse, name):
    arguments = {"n": 12, "list": ["a"], "s": "b"}
    text = SYNTAXES[name].call("f", arguments)
    for length in range(1, len(text)):
        parsed = parse(name, text[:length], ends_turn=False)
        if not parsed.calls:
            assert parsed.text == text[:length]
        elif isinstance(given := parsed.calls[0][1], str):
            pytest.raises(ValueError, json.loads, given)
        else:
            assert parsed == Parsed(calls=[("f", arguments)])


WORDS = [*"ab ,:={}[]()<>'\"\\\n\té🙂\0", "007", "true", "null", "  ", "\r\n", "\\u12", "```"]
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<|tool_call>", "<tool_call|>"]


def draw_value(draw, depth):
    """A value, and a schema that it matches."""
    kind = draw.choice(["string"] * 3 + ["number", "boolean", "null"] + ["array", "object"] * depth)
    if kind == "object":
        return draw_object(draw, depth - 1)
    if kind == "array":
        item, schema = draw_value(draw, depth - 1)
        return [item] * draw.randrange(4), {"type": kind, "items": schema}
    value = {
        "string": "".join(draw.choices(WORDS + MARKERS, k=draw.choice([0, 1, 5, 90]))),
        "number": draw.choice([0, -7, 2**70, 0.5, -1e-9]),
        "boolean": draw.random() < 0.5,
        "null": None,
    }[kind]
    return value, {"type": kind}


def draw_object(draw, depth):
    keys = draw.sample(["a", "ab", "file_path", "name", "-n", "$x", "é y"], draw.randrange(5))
    drawn = {key: draw_value(draw, depth) for key in keys}
    schema = {"type": "object", "properties": {key: drawn[key][1] for key in keys}}
    return {key: drawn[key][0] for key in keys}, schema


def draw_calls(draw, most):
    drawn = {
        name: draw_object(draw, 2) for name in ["f", "mcp__a.b-c", "g"][: draw.randint(1, most)]
    }
    return [(name, drawn[name][0]) for name in drawn], {name: drawn[name][1] for name in drawn}


@pytest.mark.parametrize("name", SYNTAXES)
def test_any_call_survives(parse, name):
    draw, syntax = random.Random(name), SYNTAXES[name]
    for _ in range(200):
        calls, tools = draw_calls(draw, 3)
        expected = Parsed(draw.choice(["", "So:"]), draw.choice(["", "Hm."]) * syntax.thinks, calls)
        text = syntax.reply(expected.text, expected.reasoning, calls)("")
        parsed = parse(name, re.sub(r"<(\|\w+\|?|turn\|)>$", "", text), tools=tools)
        assert repr(parsed) == repr(expected), text


@pytest.mark.parametrize(
    ("file", "name", "start", "end"),
    [
        ("gemma-4", "gemma", "<|turn>model\n", "<|tool_response>"),
        ("qwen3.5", "xml", "assistant\n", "<|im_end|>"),
        ("qwen3.8", "xml", "assistant\n", "<|im_end|>"),
        ("qwen3", "json", "assistant\n", "<|im_end|>"),
        ("llama-3.1", "llama", "assistant<|end_header_id|>\n\n", "<|eot_id|>"),
    ],
)
def test_any_call_survives_a_published_template(parse, templates, file, name, start, end):
    template = ENVIRONMENT.from_string((templates / f"{file}.jinja").read_text())
    draw = random.Random(file)
    for _ in range(100):
        calls, tools = draw_calls(draw, 1 if name == "llama" else 3)
        made = [{"function": {"name": call[0], "arguments": call[1]}} for call in calls]
        messages = [{"role": "user", "content": "?"}]
        messages.append({"role": "assistant", "content": "", "tool_calls": made})
        text = template.render(messages=messages).split(start)[-1].rsplit(end, 1)[0]
        assert parse(name, text, tools=tools) == Parsed(calls=calls), text


@pytest.mark.parametrize("name", SYNTAXES)
def test_no_input_loses_text(parse, pieces_of, name):
    """Damaged calls are strewn with numbered words, and each must come out somewhere, once."""
    draw = random.Random(name)
    extras = [*WORDS, *MARKERS, Q, "<|channel>", "<channel|>", "<parameter=s>", "</parameter>"]
    for _ in range(500):
        calls, tools = draw_calls(draw, 2)
        text = "\n".join(SYNTAXES[name].call(*call) for call in calls)
        parts = re.findall(r"<[^<>]*>|\w+|.", text, re.DOTALL)
        words = [f"W{number}W" for number in range(draw.randrange(4))]
        for part in words + draw.choices(extras, k=draw.randrange(3)):
            place = draw.randrange(len(parts) + 1)
            is_word = place < len(parts) and parts[place] in words
            parts[place : place + draw.randrange(2) * (not is_word)] = [part]
        options = {"in_thought": SYNTAXES[name].thinks and draw.random() < 0.3, "tools": tools}
        options["ends_turn"] = draw.random() < 0.8
        parse(name, "".join(parts), **options)
        given = "".join(text for _, text in pieces_of(name, parts, **options))
        assert sorted(re.findall(r"W\dW", given)) == words, "".join(parts)


@pytest.mark.parametrize("in_thought", [False, True])
@pytest.mark.parametrize(
    ("name", "opening", "repeated"),
    [
        ("xml", "", "<tool_call><function=f><parameter=list>["),
        ("json", "<tool_call>", " "),
        ("gemma", "<|tool_call>call:f{x:", "["),
        ("gemma", "", "<|tool_call>"),
    ],
)
def test_a_model_that_loops_does_not_stall_the_parser(parse, name, opening, repeated, in_thought):
    text = opening + repeated * (200_000 // len(repeated)) + "END"
    assert "END" in repr(parse(name, text, in_thought=in_thought))
