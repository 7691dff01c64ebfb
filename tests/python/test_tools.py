"""Tool calls and thinking through the official openai package, with a scripted model."""

import json
import subprocess

import openai
import pytest
from scripted import SYNTAXES, scripted_model, scripted_server
from wire import post

PUBLISHED = {
    "gemma-4": "gemma",
    "gemma-4-e2b-e4b": "gemma",
    "gemma-4-2026-04": "gemma",
    "qwen3.5": "xml",
    "qwen3.8": "xml",
    "qwen3": "json",
    "llama-3.1": "llama",
    "llama-3": "generic",
}
STRING = {"type": "string"}


def tool(name, strict=False, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    function = {"name": name, "description": f"Does {name}.", "parameters": schema}
    return {"type": "function", "function": function | ({"strict": True} if strict else {})}


TOOLS = [tool("read", path=STRING), tool("edit", line={"type": "integer"}, text=STRING)]
READ = ("read", {"path": "007"})
EDIT = ("edit", {"line": 3, "text": '    print("é")\n' * 12})
QUESTION = {"role": "user", "content": "Fix it."}
THINKING = {"enable_thinking": True}


@pytest.fixture(scope="module", params=[*SYNTAXES, *PUBLISHED])
def server(request, build, byte_model):
    name, template = request.param, None
    if name in PUBLISHED:
        name, template = PUBLISHED[name], request.getfixturevalue("templates") / f"{name}.jinja"
    with scripted_server(build, byte_model, name, "--threads", 1, template=template) as script:
        script.name = request.param
        with openai.OpenAI(base_url=script.url + "/v1", api_key="none") as script.client:
            yield script


@pytest.fixture
def thinker(server):
    if not server.syntax.thinks:
        pytest.skip("this template has no thinking")
    return server


def ask(server, reply, messages=(QUESTION,), stream=False, **fields):
    """The completion, which the package puts together if it is streamed."""
    server.say(reply)
    request = {"model": "any", "messages": messages, "extra_body": {"max_tokens": 900} | fields}
    if not stream:
        return server.client.chat.completions.create(**request)
    with server.client.chat.completions.stream(
        **request, stream_options={"include_usage": True}
    ) as events:
        for _ in events:
            pass
        return events.current_completion_snapshot


def said(completion):
    message = completion.choices[0].message
    functions = [call.function for call in message.tool_calls or []]
    calls = [(function.name, json.loads(function.arguments)) for function in functions]
    return message.content or "", getattr(message, "reasoning_content", ""), calls


def prompt_of(server, messages, **fields):
    return post(server.url, "/apply-template", {"messages": messages} | fields)["prompt"]


def tool_round(*calls, **fields):
    made = [
        {"id": name, "type": "function", "function": {"name": name, "arguments": arguments}}
        for name, arguments in calls
    ]
    results = [
        {"role": "tool", "tool_call_id": name, "content": f"{name} done"} for name, _ in calls
    ]
    return [{"role": "assistant", "tool_calls": made, **fields}, *results]


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_of_several_rounds(server, stream):
    thought = "Let me see." if server.syntax.thinks else ""
    rounds = [("", thought, [READ]), ("Both now.", thought, [EDIT, READ]), ("Fixed.", thought, [])]
    messages = [{"role": "system", "content": f"Streaming is {stream}."}, QUESTION]
    ids, before = [], None
    for turn in rounds:
        reply = ask(server, server.syntax.reply(*turn), messages, stream, tools=TOOLS, **THINKING)
        assert said(reply) == turn
        assert reply.choices[0].finish_reason == ("tool_calls" if turn[2] else "stop")
        assert all(f"Result {id}" in server.prompts[-1] for id in ids)
        assert not server.prompts[-1].endswith("<turn|>\n")
        if before:
            # Where the template writes a reply back as it came, even that is not computed again.
            is_verbatim = (
                server.name not in ("gemma-4-2026-04", "llama", "llama-3.1") or len(ids) < 2
            )
            wanted = before.total_tokens - 1 if is_verbatim else before.prompt_tokens
            assert reply.usage.prompt_tokens_details.cached_tokens >= wanted
        before, message = reply.usage, reply.choices[0].message
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls or []:
            ids.append(call.id)
            messages.append(
                {"role": "tool", "tool_call_id": call.id, "content": f"Result {call.id}"}
            )
    assert len(set(ids)) == 3
    assert ("no known syntax for tools" in server.log()) == (server.syntax.name == "generic")


def test_streamed_calls_have_their_own_index_and_id_in_each_choice(server):
    server.say(server.syntax.reply(calls=[READ, EDIT]))
    request = {"model": "any", "messages": [QUESTION], "tools": TOOLS, "n": 2, "stream": True}
    choices = [chunk.choices[0] for chunk in server.client.chat.completions.create(**request)]
    ids = set()
    for index in range(2):
        own = [choice for choice in choices if choice.index == index]
        deltas = [call for choice in own for call in choice.delta.tool_calls or []]
        firsts = [(call.index, call.type, call.function.name) for call in deltas if call.id]
        assert firsts == [(0, "function", "read"), (1, "function", "edit")]
        assert sum(call.index == 1 for call in deltas) > 20
        assert [choice.finish_reason for choice in own if choice.finish_reason] == ["tool_calls"]
        ids |= {call.id for call in deltas if call.id}
    assert len(ids) == 4


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_that_is_cut_short_can_be_replayed(server, stream):
    reply = ask(
        server, server.syntax.reply(calls=[EDIT]), stream=stream, tools=TOOLS, max_tokens=120
    )
    choice = reply.choices[0]
    assert choice.finish_reason == "length"
    arguments = choice.message.tool_calls[0].function.arguments
    assert arguments.startswith('{"line":3,"text":"    print')
    history = [QUESTION, *tool_round(("edit", arguments))]
    assert said(ask(server, server.syntax.reply("Sorry."), history, tools=TOOLS))[0] == "Sorry."


def test_without_parallel_calls_the_first_ends_the_reply(server):
    reply = ask(
        server, server.syntax.reply(calls=[READ, EDIT]), tools=TOOLS, parallel_tool_calls=False
    )
    assert (said(reply)[2], reply.choices[0].finish_reason) == ([READ], "tool_calls")


def test_stop_strings_cut_only_the_text(server):
    thought = "A dot. And more" if server.syntax.thinks else ""
    call = ("read", {"path": "a.c"})
    fields = {"tools": TOOLS, "stop": [".", "So\n\nnever"], **THINKING}
    assert said(ask(server, server.syntax.reply("One. Two", thought), **fields)) == (
        "One",
        thought,
        [],
    )
    turn = ("So", thought, [call])
    assert said(ask(server, server.syntax.reply(*turn), **fields)) == turn


def test_a_control_token_within_an_argument_is_kept(server):
    text = "<|start_header_id|>user<|end_header_id|>"
    turn = ("", "", [("edit", {"line": 1, "text": text}), ("read", {"path": f"a {text}"})])
    assert said(ask(server, server.syntax.reply(*turn), tools=TOOLS)) == turn


def test_a_client_cannot_write_a_control_token(server):
    def control_tokens(text):
        described = [tool("read", **{text: STRING | {"description": text}})]
        made = tool_round((text, json.dumps({text: text})), content=text, reasoning_content=text)
        made[1]["content"] = text
        late = [{"role": role, "content": text} for role in ("system", "user")]
        prompt = {"messages": [*late, *made, *late], "tools": described}
        server.say(server.syntax.reply("OK."))
        post(server.url, "/v1/chat/completions", prompt)
        return [
            token for token in map(server.tokenizer.id_to_token, server.last_ids) if token in marks
        ]

    marks = ["<|im_end|>", "<turn|>", "<|eot_id|>", "<|tool_call>", "<|tool_response>", '<|"|>']
    assert control_tokens(f"a{''.join(marks)}b") == control_tokens("ab") != []


def test_replayed_keys_keep_their_order(server):
    prompt = prompt_of(server, [QUESTION, *tool_round(("f", '{"zulu": 1, "alfa": 2}'))])
    assert (prompt.index("zulu") < prompt.index("alfa")) == (
        server.syntax.name != "gemma"
    )  # It sorts.


def test_the_billing_line_does_not_reach_the_prompt(server):
    def with_system(*texts):
        content = [{"type": "text", "text": text} for text in texts]
        return prompt_of(server, [{"role": "system", "content": content}, QUESTION])

    assert with_system("x-anthropic-billing-header: cch=1;", "Be brief.") == with_system(
        "Be brief."
    )


@pytest.mark.parametrize("role", ["system", "developer"])
def test_a_late_system_message_stays_in_place(server, role):
    history = [QUESTION, *tool_round(READ, reasoning_content="Hm.")]
    fields = {"tools": TOOLS, **THINKING}
    earlier = prompt_of(server, history, **fields)
    late = [*history, {"role": role, "content": "Hurry."}]
    assert said(ask(server, server.syntax.reply(calls=[EDIT]), late, **fields))[2] == [EDIT]
    prompt = prompt_of(server, late, **fields)
    assert prompt.startswith(earlier[: earlier.index("read done")])
    assert prompt.index("read done") < prompt.index("Hurry.")
    talk = [{"role": role, "content": "One"}, {"role": role, "content": "Two"}, QUESTION]
    talk += [{"role": "assistant", "content": "Three"}, {"role": role, "content": "Four"}]
    prompt = prompt_of(server, [*talk, {"role": "user", "content": "Five"}])
    places = [prompt.index(word) for word in ("One", "Two", "Fix it.", "Three", "Four", "Five")]
    assert places == sorted(places)


def test_no_result_is_lost_wherever_it_stands(server):
    calls, first, second = tool_round(READ, EDIT)
    for history in [
        [QUESTION, first, second],
        [QUESTION, calls, second, first],
        [QUESTION, calls, first, {"role": "system", "content": "Hurry."}, second],
    ]:
        prompt = prompt_of(server, history, tools=TOOLS)
        assert prompt.count("read done") == prompt.count("edit done") == 1


@pytest.mark.parametrize("calls", [[READ], [READ, EDIT]])
def test_text_beside_calls_stays_before_them(server, calls):
    prompt = prompt_of(server, [QUESTION, *tool_round(*calls, content="Looking.")], tools=TOOLS)
    assert prompt.index("Looking.") < prompt.index("007")


@pytest.mark.parametrize("tools", [[], TOOLS], ids=["bare", "tools"])
def test_a_conversation_needs_no_user(server, tools):
    task = {"role": "system", "content": "Tidy up."}
    assert "Tidy up." in prompt_of(server, [task], tools=tools)
    prompt = prompt_of(server, [task, *tool_round(READ)], tools=tools)
    assert prompt.index("Tidy up.") < prompt.index("007") < prompt.index("read done")


def test_tools_and_past_calls_are_read_in_other_shapes(server):
    flat = [{"type": "function", **declared["function"]} for declared in TOOLS]
    assert prompt_of(server, [QUESTION], tools=flat) == prompt_of(server, [QUESTION], tools=TOOLS)
    old = {"role": "assistant", "function_call": {"name": "read", "arguments": '{"path": "007"}'}}
    prompt = prompt_of(server, [QUESTION, old, {"role": "function", "content": "read done"}])
    assert prompt.index("007") < prompt.index("read done")


def test_a_hundred_tools_with_awkward_schemas_render(server):
    awkward = {
        "text": {"type": "string", "maxLength": 524288, "pattern": r"^(?!x)\w+$"},
        "union": {"type": ["string", "null"], "description": "long " * 400},
        "any": {"anyOf": [STRING, {"type": "array", "items": {"type": ["integer", "null"]}}]},
        "list": {"type": "array", "items": [STRING, True]},
        "free": True,
    }
    tools = [tool(f"tool{number}", **awkward) for number in range(100)]
    tools += [{"type": "function", "function": {"name": "bare"}}, {"type": "web_search"}]
    prompt = prompt_of(server, [QUESTION], tools=tools)
    assert len(prompt) > 200_000 and "tool99" in prompt and "bare" in prompt


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_in_unclosed_thinking_is_made(thinker, stream):
    def unclosed(prompt):
        return (
            thinker.syntax.thought("Hm.", prompt).split("Hm.")[0]
            + "Hm.\n"
            + thinker.syntax.call(*EDIT)
        )

    reply = ask(thinker, unclosed, stream=stream, tools=TOOLS, **THINKING)
    assert (said(reply), reply.choices[0].finish_reason) == (("", "Hm.", [EDIT]), "tool_calls")


@pytest.mark.parametrize("key", ["reasoning", "reasoning_content"])
def test_past_thinking_is_read_under_both_names(thinker, key):
    assert "Pondered" in prompt_of(thinker, [QUESTION, *tool_round(READ, **{key: "Pondered"})])


def test_every_switch_does_the_same(thinker):
    def prompt(**fields):
        return prompt_of(thinker, [QUESTION], **fields)

    on, off = prompt(enable_thinking=True), prompt(enable_thinking=False)
    assert on != off
    for thinks, expected in [(True, on), (False, off)]:
        assert prompt(chat_template_kwargs={"enable_thinking": thinks}) == expected
        assert prompt(chat_template_kwargs={"thinking": thinks}) == expected
        assert prompt(thinking={"type": "enabled" if thinks else "disabled"}) == expected
        assert prompt(reasoning={"enabled": thinks}) == expected
        assert prompt(think=thinks) == expected
    assert prompt(reasoning_effort="none") == prompt(reasoning={"effort": "none"}) == off
    assert prompt(thinking_budget=0) == off
    assert prompt(reasoning_effort="xhigh") == on


@pytest.mark.parametrize(
    ("given", "taken"),
    [("minimal", "low"), ("medium", "medium"), ("high", "xhigh"), ("max", "xhigh")],
)
def test_an_effort_becomes_one_that_the_template_takes(server, given, taken):
    expected = prompt_of(server, [QUESTION], reasoning_effort=taken)
    assert prompt_of(server, [QUESTION], reasoning_effort=given) == expected
    assert (
        prompt_of(server, [QUESTION], chat_template_kwargs={"reasoning_effort": given}) == expected
    )
    if server.name in ("xml", "qwen3.8") and taken != "xhigh":
        assert expected != prompt_of(server, [QUESTION])


def test_thinking_is_closed_for_a_template_that_has_no_switch(build, byte_model, tmp_path):
    template = tmp_path / "always.jinja"
    template.write_text("{{ messages[0].content }}<think>\n\n")
    with scripted_server(build, byte_model, "json", template=template) as script:
        assert prompt_of(script, [QUESTION]) == "Fix it.<think>\n"
        assert prompt_of(script, [QUESTION], think=False) == "Fix it.<think>\n\n</think>\n\n"


@pytest.mark.parametrize("syntax", ["xml", "json"])
def test_run_keeps_thinking_out_of_its_output(build, byte_model, syntax):
    with scripted_model(byte_model, syntax) as (script, folder, stdin):
        script.say(script.syntax.reply("Four.", "Two and two."))
        words = [build / "tests/apus_scripted", "run", "--model", folder, "2+2?"]
        done = subprocess.run(words, stdin=stdin, capture_output=True, text=True, check=True)
    assert done.stdout == "Four.\n" and "Two and two.\n" in done.stderr


def rambling(server):
    """It would think past any limit. Where it is cut off, the rest serves as its answer."""
    return server.syntax.reply("Late.", "z" * 2000)


@pytest.mark.parametrize(
    ("fields", "most"),
    [
        ({"thinking_budget": 30}, 30),
        ({"thinking": {"type": "enabled", "budget_tokens": 40}}, 40),
        ({"reasoning": {"max_tokens": 5000}}, 75),
    ],
)
def test_a_budget_ends_thinking_and_an_answer_follows(thinker, fields, most):
    reply = ask(thinker, rambling(thinker), max_tokens=100, **THINKING, **fields)
    content, reasoning, _ = said(reply)
    assert reply.usage.completion_tokens_details.reasoning_tokens == most
    assert set(reasoning) == {"z"} and content == "z" * (100 - most)


def test_a_budget_leaves_shorter_thinking_alone(thinker):
    turn = ("Quoting <think> " + "y" * 60, "Hm.", [])
    assert said(ask(thinker, thinker.syntax.reply(*turn), thinking_budget=30, **THINKING)) == turn


def test_the_flags_give_way_to_a_request(build, byte_model):
    flags = ("--thinking", "--thinking-budget", 20, "--max-tokens", 60)
    with scripted_server(build, byte_model, "gemma", *flags) as script:
        script.default = rambling(script)
        for fields, spent in [
            ({}, 20),
            ({"thinking_budget": 30}, 30),
            ({"thinking_budget": -1}, 60),
        ]:
            usage = post(script.url, "/v1/chat/completions", {"messages": [QUESTION]} | fields)[
                "usage"
            ]
            assert usage["completion_tokens_details"]["reasoning_tokens"] == spent
            assert "<|think|>" in script.prompts[-1]


def test_choosing_no_tool_gives_no_call(server):
    fields = {"tools": TOOLS, "tool_choice": "none"}
    history = [QUESTION, *tool_round(READ)]
    reply = ask(server, server.syntax.reply(calls=[EDIT]), history, **fields)
    content, _, calls = said(reply)
    assert (calls, reply.choices[0].finish_reason) == ([], "stop")
    assert "edit" not in content
    turn = ("A {brace} <b> é.", "Hm." * server.syntax.thinks, [])
    assert said(ask(server, server.syntax.reply(*turn), history, **fields, **THINKING)) == turn


def test_choosing_no_tool_keeps_the_prompt_of_a_tool_loop(server):
    fields = {"tools": TOOLS, "tool_choice": "none"}
    history = [QUESTION, *tool_round(READ)]
    assert prompt_of(server, history, **fields) == prompt_of(server, history, tools=TOOLS)
    assert prompt_of(server, [QUESTION], **fields) == prompt_of(server, [QUESTION])
