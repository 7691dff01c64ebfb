"""Forced and strict calls, from a scripted model that would rather do something else."""

import json

import pytest
from scripted import SYNTAXES, scripted_server
from serving import serve
from wire import post, refusal

CHAT = "/v1/chat/completions"
QUESTION = [{"role": "user", "content": "Go on."}]
COLOURS = ["red", "dark blue"]


def tool(name, strict=False, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    schema["additionalProperties"] = False
    return {"type": "function", "function": {"name": name, "parameters": schema, "strict": strict}}


def paint(strict=False):
    return tool("paint", strict, colour={"enum": COLOURS}, wet={"type": "boolean"})


def named(name):
    return {"type": "function", "function": {"name": name}}


WAIT = tool("wait")
PAINT = ("paint", {"colour": "dark blue", "wet": True})


@pytest.fixture(scope="module", params=SYNTAXES)
def server(request, build, byte_model):
    with scripted_server(build, byte_model, request.param, "--threads", 1) as script:
        yield script


def ask(server, reply, tools, **fields):
    """The content, the thinking and the calls."""
    server.say(reply)
    body = {"messages": QUESTION, "tools": tools, "max_tokens": 2000, "temperature": 0} | fields
    choice = post(server.url, CHAT, body)["choices"][0]
    message = choice["message"]
    functions = [call["function"] for call in message.get("tool_calls", [])]
    calls = [(function["name"], json.loads(function["arguments"])) for function in functions]
    assert choice["finish_reason"] == ("tool_calls" if calls else "stop")
    return message["content"] or "", message.get("reasoning_content", ""), calls


def assert_paints(calls):
    assert calls
    for name, arguments in calls:
        assert (name, sorted(arguments)) == ("paint", ["colour", "wet"])
        assert arguments["colour"] in COLOURS and isinstance(arguments["wet"], bool)


@pytest.mark.parametrize("thinks", [False, True])
@pytest.mark.parametrize("choice", ["required", named("paint")], ids=["required", "named"])
def test_a_model_that_would_only_talk_makes_a_call(server, choice, thinks):
    thought = "No need." if thinks and server.syntax.thinks else ""
    reply = server.syntax.reply("I decline.", thought)
    content, reasoning, calls = ask(
        server, reply, [paint()], tool_choice=choice, enable_thinking=thinks
    )
    assert (content, reasoning) == ("", thought)
    assert_paints(calls)


def test_a_named_tool_is_called_once_in_place_of_others(server):
    reply = server.syntax.reply(calls=[("wait", {}), ("wait", {})])
    calls = ask(server, reply, [WAIT, paint()], tool_choice=named("paint"))[2]
    assert_paints(calls)
    assert len(calls) == 1


def test_allowed_tools_narrow_the_choice(server):
    allowed = {"mode": "required", "tools": [named("paint")]}
    choice = {"type": "allowed_tools", "allowed_tools": allowed}
    reply = server.syntax.reply(calls=[("wait", {})])
    assert_paints(ask(server, reply, [WAIT, paint()], tool_choice=choice)[2])


def test_what_already_complies_is_not_changed(server):
    thought = "So." if server.syntax.thinks else ""
    text = {"type": "string", "maxLength": 524288}
    tools = [WAIT, paint(True), tool("write", True, text=text, lines={"type": "array"})]
    write = ("write", {"lines": [1, {"a": None}], "text": '  "é" <b>\\\n\n'})
    forced = [write] if server.syntax.name == "generic" else [PAINT, ("wait", {}), write]
    for choice, turn in [
        ("required", ("", thought, forced)),
        ("auto", ("First this.", thought, [write, PAINT])),
        ("auto", ("Only {text} < here.", thought, [])),
    ]:
        reply = server.syntax.reply(*turn)
        assert ask(server, reply, tools, tool_choice=choice, enable_thinking=True) == turn


def test_only_a_strict_tool_is_held_to_its_schema(server):
    wrong = ("paint", {"colour": "green"})
    reply = server.syntax.reply(calls=[wrong])
    assert ask(server, reply, [paint(), tool("other", True)])[2] == [wrong]
    assert_paints(ask(server, reply, [paint(True)])[2])


def test_thinking_is_no_way_around_a_strict_tool(server):
    wrong = ("paint", {"colour": "green"})
    reply = server.syntax.reply("", "Hm.\n" + server.syntax.call(*wrong))
    assert wrong not in ask(server, reply, [paint(True)], enable_thinking=True)[2]


def test_a_budget_leaves_room_for_a_forced_call(server):
    if not server.syntax.thinks:
        pytest.skip("this template has no thinking")
    for budget in (30, 31, 32):  # One of them falls within a character.
        reply = server.syntax.reply("", "語" * 20)
        fields = {"tool_choice": "required", "enable_thinking": True, "thinking_budget": budget}
        _, reasoning, calls = ask(server, reply, [paint()], **fields)
        assert set(reasoning) == {"語"} and len(reasoning) <= 10
        assert_paints(calls)


def test_an_unenforceable_schema_is_refused_only_if_it_is_strict(server):
    def body(strict):
        return {"tools": [tool("f", strict, x={"type": "string", "pattern": r"^(a)\1$"})]}

    error = refusal(server.url, CHAT, {"messages": QUESTION} | body(True))
    assert "pattern" in error["message"] and "'f'" in error["message"]
    assert error["param"] == "tools"
    call = ("f", {"x": "aa"})
    reply = server.syntax.reply(calls=[call])
    assert ask(server, reply, tool_choice="required", **body(False))[2] == [call]


@pytest.mark.parametrize("server", ["gemma"], indirect=True)
@pytest.mark.plain_only
def test_one_of_a_hundred_tools_is_forced(server):
    properties = {f"key{number}": {"type": "string", "maxLength": 524288} for number in range(2)}
    tools = [tool(f"tool{number}", **properties) for number in range(100)]
    call = ("tool99", {"key0": "a", "key1": "b"})
    assert ask(server, server.syntax.reply(calls=[call]), tools, tool_choice="required")[2] == [
        call
    ]


@pytest.mark.plain_only
def test_a_real_model_without_tools_makes_a_forced_call_and_stops(apus, smollm2):
    messages = [{"role": "user", "content": "Paint it red."}]
    body = {"messages": messages, "tools": [paint()], "tool_choice": "required", "temperature": 0}
    with serve(apus, smollm2) as url:
        (choice,) = post(url, CHAT, body | {"max_tokens": 100})["choices"]
    (call,) = choice["message"]["tool_calls"]
    assert choice["finish_reason"] == "tool_calls"
    assert_paints([(call["function"]["name"], json.loads(call["function"]["arguments"]))])


def test_a_custom_tool_is_a_function_of_one_string(server):
    patch = {"type": "custom", "custom": {"name": "patch"}}
    call = ("patch", {"input": "*** Begin"})
    reply = server.syntax.reply(calls=[call])
    assert ask(server, reply, [patch], tool_choice=patch)[2] == [call]
