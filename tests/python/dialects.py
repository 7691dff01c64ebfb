"""Clients of the Messages and Responses APIs, which check every stream's order as they read it."""

import anthropic
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter
from serving import PATIENCE
from wire import events, open_socket, read_response, request_bytes

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
SCHEMAS = {
    "read": {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
    "edit": {
        "type": "object",
        "properties": {
            "lines": {"type": "array", "items": {"type": "integer"}},
            "path": {"type": "string"},
            "text": {"type": "string"},
        },
    },
}
UNENFORCEABLE = {"type": "object", "properties": {"a": {"$dynamicRef": "#a"}}}
EDIT = {"lines": [1, 2], "path": "007", "text": '  say("é\\n")\n'}
MESSAGE_EVENT = TypeAdapter(anthropic.types.RawMessageStreamEvent)
RESPONSE_EVENT = TypeAdapter(ResponseStreamEvent)


def anthropic_client(url, **key):
    return anthropic.Anthropic(
        base_url=url,
        max_retries=0,
        timeout=PATIENCE,
        http_client=anthropic.DefaultHttpxClient(trust_env=False),
        **(key or {"api_key": "none"}),
    )


def rounds(syntax):
    """The (text, calls) of each reply in a tool loop, as far as the syntax can say them."""
    reads = [("read", {"path": "a"}), ("read", {"path": "b"})]
    first = ("Looking.", reads) if syntax.parallel else ("", reads[:1])
    return [first, ("", [("edit", EDIT)]), ("Done.", [])]


def named_events(response):
    for name, data in events(response):
        assert data["type"] == name
        yield data


def read_keep_alives(stream, count):
    """Reads until so many events have come that say nothing, and that no client hides."""
    seen = []
    while sum(e["type"] in ["content_block_delta", "response.in_progress"] for e in seen) < count:
        seen.append(next(stream))
    return seen


def read_stream(url, path, body):
    with open_socket(url) as sock:
        sock.sendall(request_bytes(path, body | {"stream": True}))
        with read_response(sock) as response:
            assert response.status == 200, response.read()
            assert response.headers["Content-Type"] == "text/event-stream"
            return list(named_events(response))


def check_message_stream(stream):
    """Gives each block's start, with the texts of its deltas under "deltas"."""
    stream = [event for event in stream if event["type"] != "ping"]
    for event in stream:
        MESSAGE_EVENT.validate_python(event)
    first, *middle, last, stop = stream
    assert [e["type"] for e in (first, last, stop)] == [
        *("message_start", "message_delta", "message_stop")
    ]
    keys = {"text": "text", "thinking": "thinking", "tool_use": "partial_json"}
    blocks, block = [], None
    for event in middle:
        assert event["index"] == len(blocks)
        assert (event["type"] == "content_block_start") == (block is None)
        if block is None:
            block = event["content_block"] | {"deltas": []}
        elif event["type"] == "content_block_stop":
            assert block.get("signature") != ""
            blocks, block = [*blocks, block], None
        elif event["delta"]["type"] == "signature_delta":
            block["signature"] = event["delta"]["signature"]
        else:
            block["deltas"].append(event["delta"][keys[block["type"]]])
    assert block is None
    return blocks


def item_text(item):
    if "content" in item:
        return "".join(part["text"] for part in item["content"])
    return item["input"] if "input" in item else item["arguments"]


def check_response_stream(stream):
    """Gives the last response, after comparing it with all that led to it."""
    assert [event["sequence_number"] for event in stream] == list(range(len(stream)))
    assert len({event["response"]["id"] for event in stream if "response" in event}) == 1
    for event in stream:
        RESPONSE_EVENT.validate_python(event)
    first, *middle, last = (event for event in stream if event["type"] != "response.in_progress")
    assert first["type"] == "response.created"
    assert last["type"] == "response." + last["response"]["status"]
    items, item, text = [], None, ""
    for event in middle:
        assert event["output_index"] == len(items)
        assert (event["type"] == "response.output_item.added") == (item is None)
        if item is None:
            item, text = event["item"], ""
            assert item["status"] == "in_progress" and not item_text(item)
        elif event["type"] == "response.output_item.done":
            for key in ["id", "type", "call_id", "name", "namespace"]:
                assert event["item"].get(key) == item.get(key)
            assert item["type"] == "tool_search_call" or item_text(event["item"]) == text
            items, item = [*items, event["item"]], None
        else:
            assert event["item_id"] == item["id"]
            text += event.get("delta", "")
            whole = event.get("part", event)
            assert all(whole.get(key, text) == text for key in ["text", "arguments", "input"])
    assert item is None and items == last["response"]["output"]
    assert len({item["id"] for item in items}) == len(items)
    return Response.model_validate(last["response"])
