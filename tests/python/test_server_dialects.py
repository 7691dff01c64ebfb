"""What Messages and Responses share with the other APIs: waiting, failing and being counted."""

import copy
import json
import random
from contextlib import ExitStack

import pytest
from dialects import (
    MESSAGES,
    RESPONSES,
    SCHEMAS,
    check_message_stream,
    check_response_stream,
    named_events,
    read_keep_alives,
)
from faulty import FAIL, STALL, faulty_server, send_stream, stall
from scripted import scripted_server
from serving import serve, start_server, wait_until
from wire import fetch, health, metrics, post, send

each_api = pytest.mark.parametrize("path", [MESSAGES, RESPONSES])
# A stream is kept alive four times within the timeout.
IMPATIENT = ("--http-timeout", 2)


def body_for(path, text="Hello", limit=8):
    if path == MESSAGES:
        return {"messages": [{"role": "user", "content": text}], "max_tokens": limit}
    return {"input": text, "max_output_tokens": limit}


def text_of(path, reply):
    parts = reply["content"] if path == MESSAGES else reply["output"][0]["content"]
    return parts[0]["text"]


def streamed_text(path, stream):
    if path == RESPONSES:
        return check_response_stream(stream).output_text
    (block,) = check_message_stream(stream)
    return "".join(block["deltas"])


@each_api
def test_a_silent_stream_sends_real_events(build, byte_model, path):
    body = body_for(path, STALL) | {"temperature": 0}
    with faulty_server(build, byte_model, *IMPATIENT) as server, ExitStack() as held:
        stream = named_events(send_stream(held, server.url, body, path=path))
        seen = read_keep_alives(stream, 2)
        server.process.stdin.close()
        assert streamed_text(path, [*seen, *stream]) == text_of(path, post(server.url, path, body))


def test_a_full_queue_and_a_failed_device_in_each_shape(build, byte_model):
    flags = ("--parallel", 1, "--queue-size", 3)
    with faulty_server(build, byte_model, *flags) as server, ExitStack() as held:
        stall(held, server)
        send_stream(held, server.url, {"prompt": FAIL})
        message, response = (
            named_events(send_stream(held, server.url, body_for(path), path=path))
            for path in [MESSAGES, RESPONSES]
        )
        for path in [MESSAGES, RESPONSES]:
            refused, answer = fetch(server.url, "POST", path, body_for(path) | {"stream": True})
            assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
            assert json.loads(answer)["error"]["type"] == "rate_limit_error"
        server.process.stdin.close()
        *_, failure = message
        assert (failure["type"], failure["error"]["type"]) == ("error", "api_error")
        assert "the GPU fell off the bus" in failure["error"]["message"]
        assert send(server.url, "POST", MESSAGES, body_for(MESSAGES)) == (503, failure)
        *_, failure = response
        assert (failure["type"], failure["response"]["status"]) == ("response.failed", "failed")
        assert failure["response"]["error"]["code"] == "device_failed"


@each_api
def test_a_client_that_leaves_ends_its_reply(apus, byte_model, path):
    body = body_for(path, limit=100_000) | {"temperature": 0}
    with start_server(apus, byte_model) as server:
        with ExitStack() as held:
            stream = named_events(send_stream(held, server.url, body, path=path))
            next(event for event in stream if "delta" in event)
        server.wait_for_log("the client left")
        wait_until(lambda: health(server.url)["stats"]["requests_active"] == 0)


def test_settings_and_metrics_are_those_of_chat_completions(apus, byte_model):
    with serve(apus, byte_model, "--temp", 0.9, "--seed", 5) as url:
        texts = set()
        for settings in [{}, {"temperature": 0}, {"top_k": 3}]:
            chat = post(url, "/v1/chat/completions", body_for(MESSAGES) | settings)
            texts.add(expected := chat["choices"][0]["message"]["content"])
            for path in [MESSAGES, RESPONSES]:
                before = metrics(url)["swiftlm_tokens_generated_total"]
                reply = post(url, path, body_for(path) | settings)
                assert text_of(path, reply) == expected
                after = metrics(url)["swiftlm_tokens_generated_total"]
                assert after - before == reply["usage"]["output_tokens"]
        assert len(texts) == 3


def agent_body(path):
    """A turn of an agent that has had a result, and then a reminder from its harness."""
    late = {"role": "system", "content": "Hurry."}
    if path == MESSAGES:
        use = {"type": "tool_use", "id": "c", "name": "read", "input": {"path": "notes"}}
        result = {"type": "tool_result", "tool_use_id": "c", "content": "marmalade"}
        return {
            "system": [{"type": "text", "text": "Work."}],
            "messages": [
                {"role": "user", "content": [{"type": "text", "text": "Go."}]},
                {"role": "system", "content": "It is Linux."},
                {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, use]},
                {"role": "user", "content": [result]},
                late,
            ],
            "tools": [{"name": "read", "description": "", "input_schema": SCHEMAS["read"]}],
            "tool_choice": {"type": "auto"},
            "thinking": {"type": "adaptive"},
            "output_config": {"effort": "high", "format": {"type": "text"}},
        }
    read = {"type": "function", "name": "read", "parameters": SCHEMAS["read"]}
    patch = {"type": "custom", "name": "patch", "format": {"definition": "start: hunk+"}}
    return {
        "instructions": "Work.",
        "input": [
            {"role": "developer", "content": "It is Linux."},
            {"role": "user", "content": [{"type": "input_text", "text": "Go."}]},
            {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hm."}]},
            {"type": "custom_tool_call", "call_id": "c", "name": "patch", "input": "notes"},
            {"type": "custom_tool_call_output", "call_id": "c", "output": "marmalade"},
            late,
        ],
        "tools": [patch, {"type": "namespace", "name": "files", "tools": [read, patch]}],
        "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [patch, read]},
        "reasoning": {"effort": "high"},
    }


def test_published_templates_take_the_turns_of_agents(build, byte_model, templates):
    for template in sorted(templates.glob("*.jinja")):
        with scripted_server(build, byte_model, "generic", template=template) as server:
            for path in [MESSAGES, RESPONSES]:
                post(server.url, path, agent_body(path))
                for words in ["Work.", "It is Linux.", "Go.", "notes", "marmalade", "Hurry."]:
                    assert words in server.prompts[-1], (template.name, path)


def places(tree):
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def test_a_mangled_request_is_served_or_refused(build, byte_model):
    draw = random.Random(1)
    with scripted_server(build, byte_model, "xml") as server:
        for path in [MESSAGES, RESPONSES]:
            statuses = set()
            for _ in range(150):
                body = json.loads(json.dumps(agent_body(path)))
                spots = list(places(body))
                values = [None, -1, "", "\0é", [], {}, [None], *(h[k] for h, k in spots)]
                for holder, key in draw.sample(spots, 2):
                    holder[key] = copy.deepcopy(draw.choice(values[: draw.choice([7, None])]))
                statuses.add(send(server.url, "POST", path, body)[0])
            assert statuses == {200, 400}
