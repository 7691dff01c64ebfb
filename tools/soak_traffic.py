"""A client of tools/soak.py: conversations in every dialect, some of them cut short or wrong."""

import base64
import http.client
import io
import json
import random
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from PIL import Image

Json = dict[str, Any]

PATIENCE = 600
MAX_TURNS = 4
WORDS = ["swift", "wing", "nest", "cliff", "dusk", "moth", "é", "雨", "🐦", "<turn|>", "\n", '"']
# Closed, so that even random weights finish a call.
SCHEMA = {
    "type": "object",
    "properties": {"side": {"enum": ["left", "right"]}, "far": {"type": "boolean"}},
    "required": ["side"],
    "additionalProperties": False,
}
ARGUMENTS = {"side": "left"}
STREAM_FAILURES = (b'data: {"error"', b"event: error", b"event: response.failed")


class Fault(Exception):
    """The server gave an answer that it never should."""


@dataclass
class Turn:
    """What a user says, and how the conversation went on."""

    text: str
    image: str | None  # In base64.
    reply: str | None = None
    result: str | None = None  # Of a call that follows the reply.


@dataclass
class Conversation:
    system: str
    has_tools: bool
    turns: list[Turn] = field(default_factory=list)


def as_chat(conversation: Conversation, must_call: bool, max_tokens: int) -> Json:
    messages: list[Json] = [{"role": "system", "content": conversation.system}]
    for index, turn in enumerate(conversation.turns):
        parts: list[Json] = [{"type": "text", "text": turn.text}]
        if turn.image:
            parts.append({"type": "image_url", "image_url": {"url": f"data:;base64,{turn.image}"}})
        messages.append({"role": "user", "content": parts})
        if turn.result:
            function = {"name": "look", "arguments": json.dumps(ARGUMENTS)}
            call = {"id": f"call{index}", "type": "function", "function": function}
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": turn.result})
        if turn.reply:
            messages.append({"role": "assistant", "content": turn.reply})
    body: Json = {"messages": messages, "max_tokens": max_tokens}
    if conversation.has_tools:
        body["tools"] = [{"type": "function", "function": {"name": "look", "parameters": SCHEMA}}]
        body["tool_choice"] = "required" if must_call else "auto"
    return body


def as_messages(conversation: Conversation, must_call: bool, max_tokens: int) -> Json:
    messages: list[Json] = []
    for index, turn in enumerate(conversation.turns):
        blocks: list[Json] = [{"type": "text", "text": turn.text}]
        if turn.image:
            blocks.append({"type": "image", "source": {"type": "base64", "data": turn.image}})
        messages.append({"role": "user", "content": blocks})
        if turn.result:
            use = {"type": "tool_use", "id": f"call{index}", "name": "look", "input": ARGUMENTS}
            result = {"type": "tool_result", "tool_use_id": use["id"], "content": turn.result}
            messages.append({"role": "assistant", "content": [use]})
            messages.append({"role": "user", "content": [result]})
        if turn.reply:
            messages.append({"role": "assistant", "content": turn.reply})
    body: Json = {"system": conversation.system, "messages": messages, "max_tokens": max_tokens}
    if conversation.has_tools:
        body["tools"] = [{"name": "look", "input_schema": SCHEMA}]
        body["tool_choice"] = {"type": "any" if must_call else "auto"}
    return body


def as_responses(conversation: Conversation, must_call: bool, max_tokens: int) -> Json:
    items: list[Json] = []
    for index, turn in enumerate(conversation.turns):
        parts: list[Json] = [{"type": "input_text", "text": turn.text}]
        if turn.image:
            parts.append({"type": "input_image", "image_url": f"data:;base64,{turn.image}"})
        items.append({"role": "user", "content": parts})
        if turn.result:
            call = {"type": "function_call", "call_id": f"call{index}"}
            items.append(call | {"name": "look", "arguments": json.dumps(ARGUMENTS)})
            items.append(call | {"type": "function_call_output", "output": turn.result})
        if turn.reply:
            items.append({"role": "assistant", "content": turn.reply})
    body: Json = {"instructions": conversation.system, "input": items}
    if conversation.has_tools:
        body["tools"] = [{"type": "function", "name": "look", "parameters": SCHEMA}]
        body["tool_choice"] = "required" if must_call else "auto"
    return body | {"max_output_tokens": max_tokens}


CHAT = "/v1/chat/completions"
DIALECTS: dict[str, Callable[[Conversation, bool, int], Json]] = {
    CHAT: as_chat,
    "/v1/messages": as_messages,
    "/v1/responses": as_responses,
}


def connect(port: int) -> closing[http.client.HTTPConnection]:
    return closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE))


def exchange(port: int, path: str, body: Json | bytes | None = None, status: int = 200) -> bytes:
    """The answer's body. A request without a body is a GET."""
    data = json.dumps(body).encode() if isinstance(body, dict) else body
    with connect(port) as connection:
        connection.request("GET" if data is None else "POST", path, data)
        response = connection.getresponse()
        answer = response.read()
    has_failed = any(line.startswith(STREAM_FAILURES) for line in answer.split(b"\n"))
    if response.status != status or has_failed:
        raise Fault(f"{path} gave {response.status} for an expected {status}: {answer[-500:]!r}")
    return answer


class Client:
    """Its requests depend only on the seed. `counts` has how many of each kind it has made."""

    def __init__(self, port: int, seed: int, sends_images: bool) -> None:
        self.port = port
        self.random = random.Random(seed)
        self.sends_images = sends_images
        self.counts: Counter[str] = Counter()
        self.begin_conversation()

    def act(self) -> None:
        weights = {self.converse: 12, self.cancel: 3, self.err: 3, self.complete: 1, self.look: 1}
        self.random.choices(list(weights), list(weights.values()))[0]()

    def words(self, most: int) -> str:
        return "A " + " ".join(self.random.choices(WORDS, k=self.random.randint(1, most))) + "."

    def image(self) -> bytes:
        size = self.random.randint(8, 200), self.random.randint(8, 200)
        picture = Image.frombytes("RGB", (4, 4), self.random.randbytes(48)).resize(size)
        file = io.BytesIO()
        picture.save(file, self.random.choice(["JPEG", "PNG", "WEBP"]))
        return file.getvalue()

    def begin_conversation(self) -> None:
        self.path = self.random.choice(list(DIALECTS))
        self.conversation = Conversation(self.words(20), has_tools=self.random.random() < 0.4)

    def next_request(self, max_tokens: int) -> Json:
        """Adds a turn to the conversation."""
        turns = self.conversation.turns
        if len(turns) == MAX_TURNS:
            self.begin_conversation()
            turns = self.conversation.turns
        elif turns:
            turns[-1].reply = self.words(10)
            turns[-1].result = self.words(10) if self.conversation.has_tools else None
        has_image = self.sends_images and self.random.random() < 0.25
        image = base64.b64encode(self.image()).decode() if has_image else None
        turns.append(Turn(self.words(20), image))
        body = DIALECTS[self.path](self.conversation, self.random.random() < 0.5, max_tokens)
        return body | {"stream": self.random.random() < 0.5}

    def converse(self) -> None:
        body = self.next_request(self.random.randint(1, 96))
        exchange(self.port, self.path, body)
        self.counts[self.path] += 1
        self.counts["with tools"] += self.conversation.has_tools
        self.counts["with a new image"] += self.conversation.turns[-1].image is not None

    def cancel(self) -> None:
        """Hangs up in the upload, right after it, or in the reply."""
        moment = self.random.choice(["upload", "wait", "reply"])
        body = self.next_request(256) | ({"stream": True} if moment == "reply" else {})
        data = json.dumps(body).encode()
        sent = data[: len(data) // 2] if moment == "upload" else data
        with connect(self.port) as connection:
            connection.request("POST", self.path, sent, {"Content-Length": str(len(data))})
            if moment == "reply":
                with connection.getresponse() as response:
                    start = response.read(self.random.randint(1, 2000))
                if response.status != 200:
                    raise Fault(f"{self.path} gave {response.status}: {start!r}")
        self.counts["cancelled"] += 1

    def err(self) -> None:
        path = self.random.choice(list(DIALECTS))
        turn = Turn(self.words(20), None)
        conversation = Conversation(self.words(5), True, [turn])
        body = DIALECTS[path](conversation, True, 8)
        data = json.dumps(body).encode()
        mistakes: list[tuple[str, Json | bytes, int]] = [
            (path, data[: self.random.randrange(len(data))], 400),
            (path, b"[" * 1000, 400),
            (path, body | {"temperature": "warm"}, 400),
            (path, body | {"messages": [7], "input": [7]}, 400),
            (path, body | {"tools": [{"type": "function"}]}, 400),
            (path.removeprefix("/v1"), body, 404),
            ("/v1/completions", {"prompt": [-1]}, 400),
        ]
        if self.sends_images:
            turn.image = base64.b64encode(self.image()[:30]).decode()
            mistakes.append((path, DIALECTS[path](conversation, True, 8), 400))
        exchange(self.port, *self.random.choice(mistakes))
        self.counts["wrong"] += 1

    def complete(self) -> None:
        """The features that conversations leave out."""
        if self.random.random() < 0.5:
            body: Json = {"prompt": [self.words(30), self.words(5)], "echo": True, "logprobs": 2}
            path = "/v1/completions"
        else:
            shape = {"type": "json_schema", "json_schema": {"name": "side", "schema": SCHEMA}}
            body = {"messages": [{"role": "user", "content": self.words(30)}]}
            body["response_format"] = shape
            path = CHAT
        exchange(self.port, path, body | {"n": self.random.randint(1, 3), "max_tokens": 24})
        self.counts[path] += 1

    def look(self) -> None:
        exchange(self.port, self.random.choice(["/health", "/metrics", "/v1/models"]))
        self.counts["GET"] += 1
