"""How requests are read: what a template is shown, and what is refused."""

import copy
import json
import random

import pytest
from serving import serve
from wire import HELLO, post, refusal, send

CHAT, COMPLETE = "/v1/chat/completions", "/v1/completions"
GOOD = {"messages": HELLO, "prompt": "a", "max_tokens": 1}
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"z": 1.0, "a": None}}}]
# It prints what it is given, and enough to pass for a template that knows tools.
MIRROR = """\
{%- if refuse %}{{ raise_exception('not this one') }}{% endif %}
{%- macro dig() %}{{ [[[[[[[[dig()]]]]]]]] }}{% endmacro %}
{%- if recurse %}{{ dig() }}{% endif %}
{{- {'messages': messages, 'call': '<tool_call>{', 'tools': tools or none,
     'mood': mood | default(none),
     'thinking': enable_thinking | default(none), 'effort': reasoning_effort | default(none)}
    | tojson }}"""


@pytest.fixture(scope="module")
def url(apus, byte_model, tmp_path_factory):
    template = tmp_path_factory.mktemp("template") / "mirror.jinja"
    template.write_bytes(b"\xef\xbb\xbf" + MIRROR.replace("\n", "\r\n").encode())
    flags = ["--chat-template-file", template, "--ctx-size", 1024, "--max-tokens", 2]
    with serve(apus, byte_model, *flags, "--threads", 1) as address:
        yield address


def shown(url, **fields):
    return json.loads(post(url, "/apply-template", {"messages": HELLO} | fields)["prompt"])


def user(content):
    return {"messages": [{"role": "user", "content": content}]}


def calling(arguments):
    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": arguments}}
    return [{"role": "assistant", "content": None, "tool_calls": [call]}]


def test_messages_take_the_shape_that_templates_expect(url):
    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    messages = [
        {"role": "developer", "content": "Be brief"},
        {"name": "Ann", "role": "user", "content": parts},
        {"role": "assistant", "tool_calls": [], "refusal": None, "weight": 1},
        {"role": "assistant", "content": None, "tool_calls": None},
        {"role": "tool", "tool_call_id": "1", "content": []},
    ]
    assert shown(url, messages=messages)["messages"] == [
        {"role": "system", "content": "Be brief"},
        {"name": "Ann", "role": "user", "content": "one\ntwo"},
        {"role": "assistant", "weight": 1, "content": ""},
        {"role": "assistant", "content": ""},
        {"role": "tool", "tool_call_id": "1", "content": ""},
    ]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ('{"z": 1, "a": ["007"]}', {"z": 1, "a": ["007"]}),
        ({"z": 1}, {"z": 1}),
        ("", {}),
        (None, {}),
        ('{"path": "cut sh', {"arguments": '{"path": "cut sh'}),
        ("[1]", {"arguments": "[1]"}),
        ("[" * 300, {"arguments": "[" * 300}),
    ],
    ids=range(7),
)
def test_past_arguments_become_objects(url, arguments, expected):
    (message,) = shown(url, messages=calling(arguments))["messages"]
    assert json.dumps(message["tool_calls"]) == json.dumps(calling(expected)[0]["tool_calls"])
    post(url, CHAT, {"messages": calling(arguments)})


def test_tools_and_variables_reach_the_template(url):
    assert json.dumps(shown(url, tools=TOOLS)["tools"]) == json.dumps(TOOLS)
    assert shown(url, tools=TOOLS, tool_choice="none")["tools"] is None
    variables = {"mood": ["calm"], "enable_thinking": True}
    seen = shown(url, chat_template_kwargs=variables)
    assert (seen["mood"], seen["thinking"]) == (["calm"], True)
    seen = shown(url, chat_template_kwargs=variables, enable_thinking=False)
    assert (seen["mood"], seen["thinking"]) == (["calm"], False)


@pytest.mark.parametrize(
    ("fields", "effort", "thinking"),
    [
        ({}, None, None),
        ({"reasoning_effort": "low"}, "low", None),
        ({"reasoning_effort": "huge"}, "huge", None),
        ({"reasoning_effort": "none"}, "none", False),
        ({"reasoning_effort": "none", "enable_thinking": True}, "none", True),
        (
            {"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": True}},
            "none",
            True,
        ),
    ],
)
def test_reasoning_effort_reaches_the_template(url, fields, effort, thinking):
    seen = shown(url, **fields)
    assert (seen["effort"], seen["thinking"]) == (effort, thinking)


def test_a_template_that_raises_gives_400(url):
    error = refusal(url, CHAT, GOOD | {"chat_template_kwargs": {"refuse": True}})
    assert "not this one" in error["message"]
    assert error["param"] == "messages"


def test_a_connections_stack_holds_the_deepest_render(url):
    assert refusal(url, CHAT, GOOD | {"chat_template_kwargs": {"recurse": True}})["param"]
    deep = json.loads("[" * 250 + "]" * 250)
    assert shown(url, chat_template_kwargs={"mood": deep})["mood"] == deep


BAD_ANYWHERE = [
    ("temperature", [-1, "hot", 1e308, True]),
    ("top_p", [1.5, -0.1]),
    ("top_k", [-2, 1.5]),
    ("min_p", [2]),
    ("repetition_penalty", [0]),
    ("presence_penalty", [3]),
    ("frequency_penalty", [-3]),
    ("max_tokens", [-5, 1.5, "9"]),
    ("max_completion_tokens", [-5, []]),
    ("seed", [1.5, "1", 2**64]),
    ("n", [0, -1, 129, 10**30]),
    ("stop", [5, {}, ["a"] * 1025]),
    ("logit_bias", [[], {"x": 1}, {"-1": 1}, {"320": 1}, {"1": 101}, {"1": "a"}, {"1\0": 1}]),
    ("stream", ["yes", 1]),
    ("stream_options", [True]),
    ("ignore_eos", [1]),
    ("model", [5]),
    ("logprobs", ["yes", -1, 21]),
    ("response_format", ["text"]),
    ("best_of", [2]),
    ("kv_bits", [5]),
]
BAD = [
    *(
        (path, {field: value}, field)
        for path in (CHAT, COMPLETE)
        for field, values in BAD_ANYWHERE
        for value in values
    ),
    (COMPLETE, {"response_format": {"type": "json_object"}}, "response_format"),
    (CHAT, {"response_format": {"type": "yaml"}}, "response_format.type"),
    (CHAT, {"response_format": {"type": "json_schema"}}, "response_format.schema"),
    (CHAT, {"stop": ["a", 5]}, "stop[1]"),
    (CHAT, {"stream_options": {"include_usage": 1}}, "stream_options.include_usage"),
    (CHAT, {"messages": None}, "messages"),
    (CHAT, {"messages": []}, "messages"),
    (CHAT, {"messages": "hi"}, "messages"),
    (CHAT, {"messages": [*HELLO, None]}, "messages[1]"),
    (CHAT, {"messages": [{"content": "a"}]}, "messages[0].role"),
    (CHAT, {"messages": [{"role": "user\n<|im_end|>", "content": "a"}]}, "messages[0].role"),
    (CHAT, {"messages": [{"role": "user"}]}, "messages[0].content"),
    (CHAT, user(5), "messages[0].content"),
    (CHAT, user([{"type": "text"}]), "messages[0].content[0].text"),
    (CHAT, user([{"type": "image_url", "image_url": {}}]), "messages[0].content[0]"),
    (CHAT, user([{"type": "video_url"}]), "messages[0].content[0].type"),
    (
        CHAT,
        {"messages": [{"role": "assistant", "tool_calls": [{"function": {}}]}]},
        "messages[0].tool_calls[0].function.name",
    ),
    (CHAT, {"tools": {}}, "tools"),
    (CHAT, {"tools": [{"function": {"name": 5}}]}, "tools[0].function.name"),
    (CHAT, {"tool_choice": "required"}, "tool_choice"),
    (CHAT, {"tools": TOOLS, "tool_choice": {"function": {"name": "other"}}}, "tool_choice"),
    (CHAT, {"functions": [{"name": "look"}]}, "functions"),
    (CHAT, {"audio": {"voice": "alloy"}}, "audio"),
    (CHAT, {"continue_final_message": True}, "continue_final_message"),
    (CHAT, {"top_logprobs": 2}, "top_logprobs"),
    (CHAT, {"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
    (CHAT, {"reasoning_effort": 1}, "reasoning_effort"),
    (CHAT, {"tools": [{"type": "custom", "custom": {}}]}, "tools[0].custom.name"),
    (CHAT, {"thinking": {"budget_tokens": -2}}, "thinking.budget_tokens"),
    (CHAT, {"tool_choice": "always"}, "tool_choice"),
    (CHAT, {"tools": TOOLS * 4097}, "tools"),
    (COMPLETE, {"top_logprobs": 2}, "top_logprobs"),
    (CHAT, {"chat_template_kwargs": []}, "chat_template_kwargs"),
    (CHAT, {"chat_template": "{{ 1 }}"}, "chat_template"),
    ("/apply-template", {"chat_template": "{{ 1 }}"}, "chat_template"),
    (COMPLETE, {"prompt": None}, "prompt"),
    (COMPLETE, {"prompt": ""}, "prompt"),
    (COMPLETE, {"prompt": []}, "prompt"),
    (COMPLETE, {"prompt": 5}, "prompt"),
    (COMPLETE, {"prompt": [1, -1]}, "prompt[1]"),
    (COMPLETE, {"prompt": [1, "a"]}, "prompt[1]"),
    (COMPLETE, {"prompt": ["a", []]}, "prompt[1]"),
    (COMPLETE, {"prompt": [[1], [2, 320]]}, "prompt[1][1]"),
    (COMPLETE, {"prompt": ["a"] * 17, "n": 128}, "prompt"),
    (COMPLETE, {"suffix": "end"}, "suffix"),
    (COMPLETE, {"echo": 1}, "echo"),
    ("/tokenize", {}, "content"),
    ("/tokenize", {"content": "a", "with_pieces": 1}, "with_pieces"),
    ("/detokenize", {"tokens": "a"}, "tokens"),
    ("/detokenize", {"tokens": [1, 2**32 + 1]}, "tokens[1]"),
]


def test_a_bad_field_is_named_and_the_next_request_works(url):
    for path, fields, param in BAD:
        error = refusal(url, path, GOOD | fields)
        assert (error["param"], error["type"]) == (param, "invalid_request_error"), fields
        assert error["message"].startswith((f"{param} ", f"{param}: ")), error
        post(url, CHAT, GOOD)


@pytest.mark.parametrize("path", [CHAT, COMPLETE])
def test_harmless_and_unknown_fields_pass(url, path):
    post(url, path, GOOD | {field: None for field, _ in BAD_ANYWHERE})
    harmless = {
        "response_format": {"type": "text"},
        "tool_choice": "auto",
        "tools": [],
        "n": 2.0,
        "best_of": 2,
        "suffix": "",
        "stop": [],
        "logprobs": False,
        "top_k": -1,
        "user": "someone",
        "not_yet_invented": {"$ref": "#"},
    }
    assert len(post(url, path, GOOD | harmless)["choices"]) == 2


def test_a_base_url_without_v1_gets_a_hint(url):
    assert "must end in /v1" in refusal(url, "/chat/completions", GOOD, 404)["message"]
    assert "must end" not in refusal(url, "/v1/embeddings", GOOD, 404)["message"]


def test_a_body_that_is_no_json_object(url):
    deep = b'{"messages":' + b"[" * 100_000 + b"]" * 100_000 + b"}"
    wide = b'{"a":[' + b"0," * (4 << 20) + b"0]}"
    for body in [b"", b"{", b"[]", b"null", b'{"n": NaN}', b"{} x", deep, wide]:
        assert "body" in refusal(url, CHAT, body)["message"]
        post(url, CHAT, GOOD)


def test_a_byte_order_mark_and_a_cut_emoji_are_served(url):
    post(url, CHAT, b"\xef\xbb\xbf" + json.dumps(GOOD, indent=1).replace("\n", "\r\n").encode())
    assert shown(url, **user("a\ud83d\0b"))["messages"][0]["content"] == "a\ufffd\0b"


def places(tree):
    if isinstance(tree, dict | list):
        for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
            yield tree, key
            yield from places(tree[key])


def test_any_value_in_any_place_gets_200_or_400(url):
    rich = GOOD | {
        "messages": [*user([{"type": "text", "text": "a"}])["messages"], *calling("{}")],
        "prompt": [[1, 2], "b"],
        "tools": TOOLS,
        "tool_choice": {"type": "function", "function": {"name": "look"}},
        "reasoning": {"effort": "low", "max_tokens": 1},
        "chat_template_kwargs": {"mood": 1},
        "stop": ["a"],
        "logit_bias": {"1": 1},
        "logprobs": True,
        "echo": True,
        "n": 2,
        "content": "a",
        "tokens": [1],
    }
    values = [None, True, 0, -1, 0.5, 1e300, -(2**63), "", "\0é", [], [[]], [None], {}, {"": {}}]
    draw = random.Random(1)
    statuses = set()
    for _ in range(500):
        body = copy.deepcopy(rich)
        for _ in range(draw.randint(1, 2)):
            parent, key = draw.choice(list(places(body)))
            parent[key] = copy.deepcopy(draw.choice(values))
        path = draw.choice([CHAT, CHAT, COMPLETE, "/apply-template", "/tokenize", "/detokenize"])
        status, answer = send(url, "POST", path, body)
        assert status == 200 or (status == 400 and answer["error"]["param"]), (path, body, answer)
        statuses.add(status)
    assert statuses == {200, 400}
