"""/v1/messages, through the official package and on the wire."""

import json
import re

import anthropic
import pytest
from dialects import (
    EDIT,
    MESSAGES,
    SCHEMAS,
    UNENFORCEABLE,
    anthropic_client,
    check_message_stream,
    read_stream,
    rounds,
)
from scripted import SYNTAXES, scripted_server
from serving import serve
from wire import HELLO, fetch, post, send

TOOLS = [{"name": name, "description": "", "input_schema": s} for name, s in SCHEMAS.items()]
BODY = {"model": "claude-opus-5-6", "max_tokens": 2000, "messages": HELLO}
THINKING = {"thinking": {"type": "adaptive"}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
either_way = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


@pytest.fixture(scope="module")
def server(build, byte_model):
    with scripted_server(build, byte_model, "xml") as script:
        yield script


def create(server, stream=False, **fields):
    with anthropic_client(server.url) as client:
        if not stream:
            message = client.messages.create(**BODY | fields)
            return anthropic.types.Message.model_validate(message.to_dict())
        with client.messages.stream(**BODY | fields) as reader:
            return reader.get_final_message()


def prompt_of(server, **fields):
    server.say()
    post(server.url, MESSAGES, BODY | fields)
    return server.prompts[-1]


def text(words):
    return {"type": "text", "text": words}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def after_a_call(*blocks, arguments=None):
    use = {"type": "tool_use", "id": "t", "name": "read", "input": arguments or {"path": "a"}}
    return [*HELLO, {"role": "assistant", "content": [use]}, user(*blocks)]


def result(content, **more):
    return {"type": "tool_result", "tool_use_id": "t", "content": content, **more}


@pytest.mark.parametrize("name", SYNTAXES)
def test_a_tool_loop_in_each_syntax(build, byte_model, name):
    with scripted_server(build, byte_model, name) as server:
        for stream in [False, True]:
            run_tool_loop(server, stream)


def run_tool_loop(server, stream):
    messages, ids, previous = [user(text(f"Go, {stream}."))], [], 0
    for number, (words, calls) in enumerate(rounds(server.syntax)):
        thought = f"Thought {number}." if server.syntax.thinks else ""
        server.say(server.syntax.reply(words, thought, calls))
        reply = create(server, stream, messages=messages, tools=TOOLS, system="Work.", **THINKING)
        kinds = ["thinking"] * bool(thought) + ["text"] * bool(words) + ["tool_use"] * len(calls)
        assert [block.type for block in reply.content] == kinds
        assert "".join(getattr(block, "thinking", "") for block in reply.content) == thought
        assert "".join(getattr(block, "text", "") for block in reply.content) == words
        uses = [block for block in reply.content if block.type == "tool_use"]
        assert [(use.name, use.input) for use in uses] == calls
        assert reply.stop_reason == ("tool_use" if calls else "end_turn")
        assert all(f"Result of {id}" in server.prompts[-1] for id in ids)
        assert not (thought and number) or f"Thought {number - 1}." in server.prompts[-1]
        usage = reply.usage
        assert usage.cache_read_input_tokens >= 0.95 * previous
        previous = usage.input_tokens + usage.cache_read_input_tokens
        assert previous == len(server.tokenizer.encode(server.prompts[-1]).ids)
        ids += [use.id for use in uses]
        results = [result(f"Result of {use.id}", tool_use_id=use.id) for use in uses]
        messages += [{"role": "assistant", "content": reply.content}, user(*results)]
    assert len(set(ids)) == len(ids)


def test_each_block_is_announced_and_arguments_come_in_pieces(server):
    server.say(server.syntax.reply("So.", "Hm.", [("edit", EDIT), ("read", {"path": "a"})]))
    stream = read_stream(server.url, MESSAGES, BODY | THINKING | {"tools": TOOLS})
    thought, words, edit, read = check_message_stream(stream)
    assert ("".join(thought["deltas"]), "".join(words["deltas"])) == ("Hm.", "So.")
    assert json.loads("".join(edit["deltas"])) == EDIT and len(edit["deltas"]) > 5
    assert (edit["input"], read["name"]) == ({}, "read")
    assert 0 < stream[-2]["usage"]["output_tokens_details"]["thinking_tokens"] < 10


def test_the_prompt_is_that_of_the_same_chat_completion(server):
    use = {"type": "tool_use", "id": "t", "name": "edit", "input": {"text": "z", "path": "a"}}
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "from elsewhere"}
    ours = [
        user(text("One"), text("Two")),
        {"role": "assistant", "content": [thought, text("So."), use]},
        user(result([text("Edited")]), text("Thanks")),
    ]
    call = {"id": "t", "function": {"name": "edit", "arguments": json.dumps(use["input"])}}
    theirs = [
        {"role": "system", "content": "Be brief.\nBe kind."},
        {"role": "user", "content": "One\nTwo"},
        {"role": "assistant", "reasoning_content": "Hm.", "content": "So.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "t", "content": "Edited"},
        {"role": "user", "content": "Thanks"},
    ]
    function = {"name": "read", "description": "", "parameters": SCHEMAS["read"]}
    chat = {"messages": theirs, "tools": [{"type": "function", "function": function}]}
    system = [text("Be brief."), text("Be kind.")]
    assert post(server.url, "/apply-template", chat)["prompt"] == prompt_of(
        server, system=system, messages=ours, tools=TOOLS[:1], **THINKING
    )


def test_the_billing_header_never_reaches_the_prompt(server):
    header = "x-anthropic-billing-header: cc_version=2.1; cch={};".format
    plain = prompt_of(server, system="Work.")
    for system in [[text(header(1)), text("Work.")], header(2) + "\nWork."]:
        assert prompt_of(server, system=system) == plain
    assert prompt_of(server, system=[text(header(3))]) == prompt_of(server)


def test_a_late_system_message_stays_in_place(server):
    history = after_a_call(result("Contents"))
    before = prompt_of(server, messages=history, tools=TOOLS)
    server.say(server.syntax.reply(calls=[("read", {"path": "b"})]))
    late = {"role": "system", "content": "Hurry."}
    assert create(server, messages=[*history, late], tools=TOOLS).content[0].input == {"path": "b"}
    common = before[: before.rindex("Contents")]
    assert "Hurry." in server.prompts[-1].removeprefix(common)
    assert server.prompts[-1].startswith(common)


def test_a_reminder_after_a_result_is_no_new_question(server):
    reminder = "<system-reminder>Hurry.</system-reminder>"
    apart, joined = [result("Contents"), text(reminder)], [result(f"Contents\n{reminder}")]
    assert len({prompt_of(server, messages=after_a_call(*end)) for end in [apart, joined]}) == 1


def test_results_are_put_in_the_order_of_their_calls(server):
    uses = [{"type": "tool_use", "id": id, "name": "read", "input": {}} for id in "abc"]

    def prompt_with(order):
        results = [result(f"Result {id}", tool_use_id=id) for id in order]
        messages = [*HELLO, {"role": "assistant", "content": uses}, user(*results)]
        return prompt_of(server, messages=messages)

    for order in ["abc", "cab", "cba", "xca"]:
        assert re.findall(r"Result (\w)", prompt_with(order)) == sorted(order)


def test_all_that_claude_code_sends_is_accepted_and_counted(server):
    cached = {"cache_control": {"type": "ephemeral"}}
    body = BODY | {
        "system": [text("Work.") | cached],
        "messages": [user(text("Hi") | cached), {"role": "system", "content": "A", "new": 1}],
        "tools": [
            TOOLS[0] | cached | {"defer_loading": True},
            {"type": "web_search_20250305", "name": "web_search"},
        ],
        "max_tokens": 1_000_000,
        "metadata": {"user_id": "u"},
        "thinking": {"type": "adaptive", "display": "omitted"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "output_config": {"effort": "low"},
    }
    assert fetch(server.url, "HEAD", "/")[0].status == 200
    server.say()
    post(server.url, f"{MESSAGES}?beta=true", body)
    prompt = server.prompts[-1]
    assert "Effort: low" in prompt and '"read"' in prompt and "web_search" not in prompt
    count = post(server.url, f"{MESSAGES}/count_tokens?beta=true", body)
    assert count == {"input_tokens": len(server.tokenizer.encode(prompt).ids)}
    with anthropic_client(server.url) as client:
        count = client.messages.count_tokens(model="any", messages=HELLO).input_tokens
    assert count == len(server.tokenizer.encode(prompt_of(server)).ids)


def test_every_kind_of_block_in_a_history_is_served(server):
    plain = {"type": "document", "title": "Notes", "source": {"type": "text", "data": "Body"}}
    pdf = {"type": "document", "source": {"type": "base64", "data": "AAAA"}}
    found = {"type": "search_result", "title": "T", "source": "S", "content": [text("Found")]}
    added = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": TOOLS[1]}}
    removed = {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "read"}}
    hosted = [{"type": t} for t in ["redacted_thinking", "server_tool_use", "mcp_tool_result"]]
    content = [IMAGE, plain, pdf, found, {"type": "tool_reference", "tool_name": "read"}]
    messages = after_a_call(result(content, is_error=True))
    messages[1]["content"] += hosted
    messages.append({"role": "system", "content": [added, removed]})
    prompt = prompt_of(server, messages=messages)
    assert (
        "Error:\n[image left out: this model reads only text]\nNotes\nBody\n"
        "[file left out: this model reads no documents]\nT\nS\nFound\nThe tool read is available."
    ) in prompt
    assert '"name": "edit"' in prompt and "read is no longer available" in prompt


def test_thinking_is_off_unless_asked_for(server):
    for fields, thinks in [
        ({}, False),
        ({"thinking": {"type": "disabled"}}, False),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, True),
        (THINKING, True),
        ({"chat_template_kwargs": {"enable_thinking": True}}, True),
    ]:
        assert prompt_of(server, **fields).endswith("<think>\n") == thinks, fields


@either_way
def test_a_budget_closes_the_thinking(server, stream):
    server.say("a" * 200)
    reply = create(server, stream, thinking={"type": "enabled", "budget_tokens": 20})
    assert 0 < len(reply.content[0].thinking) <= 20 and reply.content[1].text


@either_way
def test_stops_and_limits_are_named(server, stream):
    server.say("one two three", "one two three")
    reply = create(server, stream, stop_sequences=["four", "two"])
    assert (reply.stop_reason, reply.stop_sequence) == ("stop_sequence", "two")
    assert reply.content[0].text.strip() == "one"
    reply = create(server, stream, max_tokens=2)
    assert (reply.stop_reason, reply.stop_sequence) == ("max_tokens", None)
    assert reply.usage.output_tokens == 2


@either_way
def test_a_call_that_is_cut_short_can_be_replayed(server, stream):
    server.say(server.syntax.reply(calls=[("read", {"path": "a" * 200})]))
    reply = create(server, stream, tools=TOOLS, max_tokens=80)
    assert (reply.stop_reason, reply.content[0].input) == ("max_tokens", {})
    for arguments in [{}, '{"path": "aa']:
        assert prompt_of(server, messages=after_a_call(result(""), arguments=arguments))


@pytest.mark.parametrize("thinking", [{}, THINKING], ids=["direct", "thinking"])
def test_tool_choice_is_enforced(server, thinking):
    def names(reply, **choice):
        server.say(reply)
        content = create(server, tools=TOOLS, tool_choice=choice, **thinking).content
        return [block.name for block in content if block.type == "tool_use"]

    both = server.syntax.reply(calls=[("read", {"path": "a"}), ("edit", EDIT)])
    assert names(both, type="auto") == names(both, type="any") == ["read", "edit"]
    assert names(both, type="auto", disable_parallel_tool_use=True) == ["read"]
    assert names(both, type="none") == []
    assert names(server.syntax.reply("No."), type="tool", name="edit")[:1] == ["edit"]


def test_an_output_format_is_enforced(server):
    schema = {"type": "object", "properties": {"a": {"const": 7}}, "required": ["a"]}
    format = {"type": "json_schema", "schema": schema | {"additionalProperties": False}}
    server.say(server.syntax.reply("No.", "Hm."))
    thought, answer = create(server, output_config={"format": format}, **THINKING).content
    assert (thought.thinking, json.loads(answer.text)) == ("Hm.", {"a": 7})


def test_a_long_call_that_goes_wrong_keeps_its_text(server):
    path = "a" * 200
    server.say(f"<tool_call>\n<function=read>\n<parameter=path>\n{path}")
    (use,) = create(server, tools=TOOLS).content
    assert use.input == {"arguments": '{"path":"' + path}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"messages": []}, "messages must not be empty"),
        ({"messages": [user()]}, "messages must not be empty"),
        ({"messages": None}, "messages is required"),
        ({"messages": [{"role": "robot", "content": ""}]}, "messages[0].role must be"),
        ({"messages": [{"role": "user", "content": 1}]}, "messages[0].content must be"),
        ({"messages": [user({"type": "text"})]}, "messages[0].content[0].text is required"),
        ({"messages": [user({"type": "smell"})]}, "'smell' is not supported"),
        ({"messages": [user({"type": "tool_use"})]}, "belongs in a message of the assistant"),
        ({"messages": [user(result([result("")]))]}, "belongs in a message of the user"),
        ({"messages": [*HELLO, {"role": "assistant", "content": "{"}]}, "prefilling"),
        ({"system": 1}, "system must be"),
        ({"tools": [{"name": str(i)} for i in range(4097)]}, "the limit is 4096"),
        ({"tools": [{}]}, "tools[0].name is required"),
        ({"tool_choice": {"type": "some"}}, "tool_choice.type must be"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool", "name": "fly"}}, "fly"),
        ({"thinking": {"type": "enabled", "budget_tokens": -2}}, "thinking.budget_tokens must"),
        ({"output_config": {"effort": "some"}}, "output_config.effort must be"),
        ({"output_config": {"format": {"type": "json_schema"}}}, "format.schema is required"),
        ({"output_format": {"type": "json_schema", "schema": UNENFORCEABLE}}, "$dynamicRef"),
        ({"tools": [{"name": "f", "input_schema": UNENFORCEABLE, "strict": True}]}, "$dynamicRef"),
        ({"max_tokens": "many"}, "max_tokens must be"),
        ({"stop_sequences": [1]}, "stop_sequences[0] must be"),
    ],
)
def test_a_bad_request_names_its_fault(server, fields, words):
    status, answer = send(server.url, "POST", MESSAGES, BODY | fields)
    assert (status, answer["type"]) == (400, "error")
    assert answer["error"]["type"] == "invalid_request_error"
    assert words in answer["error"]["message"]


def test_keys_routes_and_overflow_give_the_errors_of_the_package(apus, byte_model):
    def ask(url, messages=HELLO, **key):
        with anthropic_client(url, **key) as client:
            return client.messages.create(**BODY | {"max_tokens": 1, "messages": messages})

    both = {"auth_token": "k", "default_headers": {"X-Api-Key": "for elsewhere"}}
    with serve(apus, byte_model, "--api-key", "k", "--ctx-size", 256) as url:
        for key in [{"api_key": "k"}, {"auth_token": "k"}, both]:
            assert ask(url, **key).usage.output_tokens == 1
        with pytest.raises(anthropic.AuthenticationError) as refused:
            ask(url, api_key="kk")
        assert refused.value.body["error"]["type"] == "authentication_error"
        with pytest.raises(anthropic.NotFoundError, match="must not end in /v1") as refused:
            ask(f"{url}/v1", api_key="k")
        assert refused.value.body["error"]["type"] == "not_found_error"
        with pytest.raises(anthropic.BadRequestError, match="prompt is too long: 319 tokens > 255"):
            ask(url, [user(text("a" * 300))], api_key="k")
        status, answer = send(url, "POST", MESSAGES, BODY, {"Origin": "http://other.example"})
        assert (status, answer["error"]["type"]) == (403, "permission_error")
