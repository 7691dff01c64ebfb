"""/v1/responses, through the official package and on the wire."""

import json
import random

import openai
import pytest
from dialects import (
    EDIT,
    RESPONSES,
    SCHEMAS,
    UNENFORCEABLE,
    check_response_stream,
    read_stream,
    rounds,
)
from openai.types.responses import Response
from scripted import SYNTAXES, scripted_server
from serving import serve
from wire import HELLO, official_client, post, refusal


def function(name, schema="read"):
    return {"type": "function", "name": name, "description": "", "parameters": SCHEMAS[schema]}


TOOLS = [function(name, name) for name in SCHEMAS]
PATCH_TOOL = {
    "type": "custom",
    "name": "apply_patch",
    "description": "Edits files.",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: hunk+"},
}
PATCH = '*** Begin Patch\n-\tsay("é\\n")\n+  🕊\n*** End Patch\n'
BODY = {"model": "gpt-5.5", "input": "Hello"}
either_way = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@pytest.fixture(scope="module")
def server(build, byte_model):
    with scripted_server(build, byte_model, "json") as script:
        yield script


def create(server, stream=False, **fields):
    if stream:
        return check_response_stream(read_stream(server.url, RESPONSES, BODY | fields))
    return Response.model_validate(post(server.url, RESPONSES, BODY | fields))


def prompt_of(server, **fields):
    server.say()
    create(server, **fields)
    return server.prompts[-1]


def replay(response, output="Fine"):
    """The history after a response whose calls were all answered."""
    calls = [item for item in response.output if hasattr(item, "call_id")]
    outputs = [{"type": f"{c.type}_output", "call_id": c.call_id, "output": output} for c in calls]
    return [*HELLO, *(item.to_dict() for item in response.output), *outputs]


@pytest.mark.parametrize("name", SYNTAXES)
def test_a_tool_loop_in_each_syntax(build, byte_model, name):
    with scripted_server(build, byte_model, name) as server, official_client(server.url) as client:

        def streamed(**fields):
            with client.responses.stream(**fields) as reader:
                return reader.get_final_response()

        for ask in [client.responses.create, streamed]:
            run_tool_loop(server, ask)


def run_tool_loop(server, ask):
    items, ids, previous = [{"role": "user", "content": f"Go, {ask.__name__}."}], [], 0
    fields = {"model": "any", "tools": [*TOOLS, PATCH_TOOL], "reasoning": {"effort": "low"}}
    patching = ("", [("apply_patch", {"input": PATCH})])
    for number, (words, calls) in enumerate([patching, *rounds(server.syntax)]):
        thought = f"Thought {number}." if server.syntax.thinks else ""
        server.say(server.syntax.reply(words, thought, calls))
        reply = ask(input=items, instructions="Work.", store=False, **fields)
        kinds = ["reasoning"] * bool(thought) + ["message"] * bool(words)
        kinds += ["function_call" if number else "custom_tool_call"] * len(calls)
        assert [item.type for item in reply.output] == kinds
        assert not thought or reply.output[0].content[0].text == thought
        assert (reply.output_text, reply.status) == (words, "completed")
        made = [item for item in reply.output if item.type.endswith("_call")]
        assert calls == [
            (c.name, json.loads(c.arguments) if number else {"input": c.input}) for c in made
        ]
        assert all(f"Result of {id}" in server.prompts[-1] for id in ids)
        assert not (thought and number) or f"Thought {number - 1}." in server.prompts[-1]
        assert reply.usage.input_tokens_details.cached_tokens >= 0.95 * previous
        previous = reply.usage.input_tokens
        assert previous == len(server.tokenizer.encode(server.prompts[-1]).ids)
        ids += [call.call_id for call in made]
        items += reply.output
        items += [
            {"type": f"{c.type}_output", "call_id": c.call_id, "output": f"Result of {c.call_id}"}
            for c in made
        ]
    assert len(set(ids)) == len(ids)


@either_way
def test_a_replay_is_the_prompt_of_the_same_chat_completion(server, stream):
    calls = [("edit", {"text": "z", "path": "a"}), ("edit", EDIT)]
    server.say(server.syntax.reply("So.", "Hm.", calls))
    reply = create(server, stream, tools=TOOLS)
    usage = reply.usage
    assert 0 < usage.output_tokens_details.reasoning_tokens < 10
    assert usage.total_tokens == usage.input_tokens + usage.output_tokens
    made = [{"function": {"name": name, "arguments": json.dumps(a)}} for name, a in calls]
    theirs = [
        {"role": "system", "content": "Be brief.\n\nBe kind."},
        *HELLO,
        {"role": "assistant", "reasoning_content": "Hm.", "content": "So.", "tool_calls": made},
        *[{"role": "tool", "content": "Fine"}] * 2,
    ]
    tools = [{"type": tool.pop("type"), "function": tool} for tool in map(dict, TOOLS)]
    expected = post(server.url, "/apply-template", {"messages": theirs, "tools": tools})["prompt"]
    kind = {"role": "developer", "content": [{"type": "input_text", "text": "Be kind."}]}
    fields = {"instructions": "Be brief.", "input": [kind, *replay(reply)], "tools": TOOLS}
    assert prompt_of(server, **fields) == expected
    with official_client(server.url) as client:
        count = client.responses.input_tokens.count(**fields).input_tokens
    assert count == len(server.tokenizer.encode(expected).ids)


def test_all_that_codex_sends_is_accepted(server):
    image = {"type": "input_image", "image_url": "data:image/png;base64,"}
    history = [
        {"type": "additional_tools", "role": "developer", "tools": [function("late")]},
        {"type": "message", "id": "msg_1", "role": "user", "content": [image]},
        {"type": "reasoning", "summary": [], "content": None, "encrypted_content": "AAAA"},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "In short."}]},
        {"type": "web_search_call", "status": "completed"},
        {"type": "function_call", "call_id": "c", "name": "read", "arguments": '{"path": "a'},
        {"type": "function_call_output", "call_id": "c", "output": [image]},
        {"role": "developer", "content": "Hurry."},
    ]
    prompt = prompt_of(
        server,
        input=history,
        tools=[*TOOLS, {"type": "web_search"}, {"type": "tool_search", "execution": "server"}],
        store=False,
        include=["reasoning.encrypted_content"],
        prompt_cache_key="k",
        reasoning={"summary": "auto", "context": "all_turns"},
        text={"verbosity": "low"},
        client_metadata={"turn_id": "1"},
        max_output_tokens=1_000_000,
    )
    assert '"late"' in prompt and "In short." in prompt and "_search" not in prompt
    assert prompt.count("[image left out") == 2
    assert prompt.index("Hurry.") > prompt.rindex("[image left out")


@either_way
def test_grouped_tools_are_callable_even_if_their_names_clash(server, stream):
    tools = [
        function("read"),
        {"type": "namespace", "name": "mail", "description": "Letters.", "tools": TOOLS},
        {"type": "namespace", "name": "files", "description": "", "tools": [PATCH_TOOL]},
    ]
    calls = [("read", {"path": "a"}), ("mail__read", {"path": "b"}), ("edit", EDIT)]
    server.say(server.syntax.reply(calls=[*calls, ("apply_patch", {"input": PATCH})]))
    reply = create(server, stream, tools=tools)
    assert [(item.namespace, item.name) for item in reply.output] == [
        *((None, "read"), ("mail", "read"), ("mail", "edit"), ("files", "apply_patch"))
    ]
    prompt = prompt_of(server, tools=tools, input=replay(reply))
    assert all(server.syntax.call(*call) in prompt for call in calls)
    assert prompt.count("Letters.") == 1 and "start: hunk+" in prompt


@either_way
def test_a_search_by_the_client_brings_more_tools(server, stream):
    search = {"type": "tool_search", "execution": "client", "parameters": SCHEMAS["read"]}
    server.say(server.syntax.reply(calls=[("tool_search", {"path": "mail"})]))
    (call,) = create(server, stream, tools=[search]).output
    assert (call.type, call.execution) == ("tool_search_call", "client")
    assert call.arguments == {"path": "mail"}
    group = {"type": "namespace", "name": "mail", "tools": TOOLS}
    found = {"type": "tool_search_output", "call_id": call.call_id, "tools": [group]}
    server.say(server.syntax.reply(calls=[("edit", EDIT)]))
    history = [*HELLO, *[call.to_dict(), found] * 2]
    assert create(server, stream, tools=[search], input=history).output[0].namespace == "mail"
    assert "New tools:\nread\nedit" in server.prompts[-1] and "No new" in server.prompts[-1]


def test_any_custom_input_streams_as_raw_text(server):
    draw = random.Random(1)
    for _ in range(10):
        text = "".join(draw.choices('au"\\/\n\r\t\b\f\0\x1f {}é€🕊', k=draw.randrange(100, 150)))
        call = {"name": "apply_patch", "arguments": {"input": text}}
        server.say(f"<tool_call>\n{json.dumps(call, ensure_ascii=draw.random() < 0.5)}</tool_call>")
        stream = read_stream(server.url, RESPONSES, BODY | {"tools": [PATCH_TOOL]})
        assert check_response_stream(stream).output[0].input == text
        assert sum(bool(event.get("delta")) for event in stream) > 1


@either_way
def test_a_misplaced_custom_input_is_not_lost(server, stream):
    for arguments in [{"patch": PATCH}, {"path": "a", "input": PATCH}]:
        server.say(server.syntax.reply(calls=[("apply_patch", arguments)]))
        assert create(server, stream, tools=[PATCH_TOOL]).output[0].input == PATCH
    server.say(server.syntax.reply(calls=[("apply_patch", EDIT)]))
    assert json.loads(create(server, stream, tools=[PATCH_TOOL]).output[0].input) == EDIT


@either_way
def test_a_call_that_is_cut_short_is_incomplete_and_can_be_replayed(server, stream):
    server.say(server.syntax.reply("So.", calls=[("read", {"path": "a" * 200})]))
    reply = create(server, stream, tools=TOOLS, max_output_tokens=100)
    assert (reply.status, reply.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert [item.status for item in reply.output] == ["completed", "incomplete"]
    assert reply.usage.output_tokens == reply.max_output_tokens == 100
    assert "aaaa" in prompt_of(server, tools=TOOLS, input=replay(reply))


def test_an_effort_of_none_stops_the_thinking(server):
    assert prompt_of(server, reasoning={"effort": "none"}).endswith("</think>\n\n")
    assert prompt_of(server, reasoning={"effort": "high"}).endswith("assistant\n")


def test_tool_choice_is_enforced(server):
    def names(reply, **fields):
        server.say(reply)
        return [i.name for i in create(server, tools=TOOLS, **fields).output if hasattr(i, "name")]

    both = server.syntax.reply(calls=[("read", {"path": "a"}), ("edit", EDIT)])
    assert names(both) == names(both, tool_choice="required") == ["read", "edit"]
    assert names(both, parallel_tool_calls=False) == ["read"]
    assert names(both, tool_choice="none") == []
    edit = {"type": "function", "name": "edit"}
    for choice in [edit, {"type": "allowed_tools", "mode": "required", "tools": [edit]}]:
        assert names(server.syntax.reply("No."), tool_choice=choice)[:1] == ["edit"]


def test_a_text_format_is_enforced(server):
    schema = {"type": "object", "properties": {"a": {"const": 7}}, "required": ["a"]}
    schema["additionalProperties"] = False
    server.say(server.syntax.reply("No.", "Hm."), '{"b": 1} and more')
    reply = create(server, text={"format": {"type": "json_schema", "name": "n", "schema": schema}})
    assert (reply.output[0].content[0].text, json.loads(reply.output_text)) == ("Hm.", {"a": 7})
    reply = create(server, text={"format": {"type": "json_object"}})
    assert json.loads(reply.output_text) == {"b": 1}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"conversation": "conv_1"}, "conversation"),
        ({"background": True}, "background"),
        ({"include": ["message.output_text.logprobs"]}, "include[0]"),
        ({"input": None}, "input"),
        ({"input": []}, "input"),
        ({"input": [1]}, "input[0]"),
        ({"input": [{"id": "msg_1"}]}, "input[0]"),
        ({"input": [{"type": "smell"}]}, "input[0].type"),
        ({"input": [{"role": "robot", "content": ""}]}, "input[0].role"),
        ({"input": [{"role": "user", "content": [{"type": "x"}]}]}, "input[0].content[0].type"),
        ({"input": [{"type": "function_call", "call_id": "c"}]}, "input[0].name"),
        ({"input": [{"type": "function_call_output", "output": ""}]}, "input[0].call_id"),
        ({"instructions": 1}, "instructions"),
        ({"tools": [{"type": "function"}]}, "tools[0].name"),
        ({"tools": [{"type": "custom", "name": str(i)} for i in range(4097)]}, "tools[4096]"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "name": "fly"}}, "tool_choice"),
        ({"tool_choice": {"type": "web_search"}}, "tool_choice.type"),
        ({"reasoning": {"effort": "some"}}, "reasoning.effort"),
        ({"text": {"format": {"type": "yaml"}}}, "text.format.type"),
        ({"text": {"format": {"type": "json_schema", "schema": UNENFORCEABLE}}}, "text.format"),
        ({"tools": [function("f") | {"parameters": UNENFORCEABLE, "strict": True}]}, "tools"),
        ({"max_output_tokens": "many"}, "max_output_tokens"),
    ],
)
def test_a_bad_request_names_its_field(server, fields, param):
    assert refusal(server.url, RESPONSES, BODY | fields)["param"] == param


@either_way
def test_a_previous_response_is_refused(server, stream):
    with official_client(server.url) as client, pytest.raises(openai.BadRequestError) as refused:
        client.responses.create(**BODY, previous_response_id="resp_1", stream=stream)
    assert refused.value.param == "previous_response_id"
    assert "send the whole conversation" in refused.value.message


def test_a_stream_reports_overflow_as_an_event(apus, byte_model):
    body = BODY | {"input": "a" * 300}
    with serve(apus, byte_model, "--ctx-size", 256) as url:
        created, failed = read_stream(url, RESPONSES, body)
        assert (created["type"], failed["type"]) == ("response.created", "response.failed")
        for error in [failed["response"]["error"], refusal(url, RESPONSES, body)]:
            assert error["code"] == "context_length_exceeded"
            assert "prompt is too long: 319 tokens" in error["message"]
