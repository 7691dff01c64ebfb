"""A server whose model says what a test tells it to, in each syntax of calls and thinking.

with scripted_server(build, byte_model, "xml") as server:
    server.say(server.syntax.reply(reasoning="Hm.", calls=[("read", {"path": "a"})]))
    ...  # A request to server.url. Afterwards server.prompts[-1] is what the model read.
"""

import json
import shutil
import socket
import tempfile
import threading
from array import array
from collections import deque
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from serving import start_server
from tokenizers import AddedToken, Tokenizer

TEMPLATES = Path(__file__).parent / "chat_templates"
PLAIN_TOKENS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
CONTROL_TOKENS = [
    *("<|turn>", "<turn|>", "<|think|>", "<|channel>", "<channel|>", "<|tool>", "<tool|>", '<|"|>'),
    *("<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>"),
    *("<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "<|python_tag|>"),
]
STOP_TOKENS = ["<|endoftext|>", "<|im_end|>", "<turn|>", "<|tool_response>", "<|eot_id|>"]


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def gemma_notation(value):
    if isinstance(value, str):
        return f'<|"|>{value}<|"|>'
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{gemma_notation(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(gemma_notation, value)) + "]"
    return dumps(value)


@dataclass(frozen=True)
class Syntax:
    name: str
    end: str  # The token that ends a turn.
    thinks: bool = True
    parallel: bool = True

    def call(self, name, arguments):
        if self.name == "gemma":
            return f"<|tool_call>call:{name}{gemma_notation(arguments)}<tool_call|>"
        if self.name == "llama":
            return dumps({"name": name, "parameters": arguments})
        if self.name == "xml":
            parameters = "".join(
                f"<parameter={key}>\n{value if isinstance(value, str) else dumps(value)}\n"
                "</parameter>\n"
                for key, value in arguments.items()
            )
            return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"
        return f"<tool_call>\n{dumps({'name': name, 'arguments': arguments})}\n</tool_call>"

    def thought(self, reasoning, prompt):
        gemma = self.name == "gemma"
        opener = "<|channel>thought\n" if gemma else "<think>\n"
        closer = "\n<channel|>" if gemma else "\n</think>\n\n"
        if prompt.endswith(opener):
            return reasoning + closer
        return opener + reasoning + closer if reasoning and self.thinks else ""

    def reply(self, content="", reasoning="", calls=()):
        """A function of the prompt, which may have opened the thinking. A call is (name, dict)."""
        between = "" if self.name == "gemma" else "\n"
        before = between * (2 if self.name == "xml" else 1) if content and calls else ""
        answer = content + before + between.join(self.call(*call) for call in calls)
        end = "<|tool_response>" if calls and self.name == "gemma" else self.end
        return lambda prompt: self.thought(reasoning, prompt) + answer + end


SYNTAXES = {
    syntax.name: syntax
    for syntax in (
        Syntax("xml", "<|im_end|>"),
        Syntax("json", "<|im_end|>"),
        Syntax("gemma", "<turn|>"),
        Syntax("llama", "<|eot_id|>", thinks=False, parallel=False),
        Syntax("generic", "<|im_end|>", thinks=False),
    )
}


def write_model(source, folder, template):
    """Copies a checkpoint, and gives the places of its last words to the tokens of every syntax."""
    shutil.copytree(source, folder)
    spec = json.loads((folder / "tokenizer.json").read_text())
    bpe = spec["model"]
    bpe["vocab"] |= {token["content"]: token["id"] for token in spec["added_tokens"]}
    kept = len(bpe["vocab"]) - len(PLAIN_TOKENS + CONTROL_TOKENS)
    bpe["vocab"] = {word: id for word, id in bpe["vocab"].items() if id < kept}
    bpe["merges"] = [
        pair for pair in bpe["merges"] if "".join(pair).replace(" ", "") in bpe["vocab"]
    ]
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in PLAIN_TOKENS])
    tokenizer.add_special_tokens(CONTROL_TOKENS)
    tokenizer.save(str(folder / "tokenizer.json"))
    stops = [tokenizer.token_to_id(text) for text in STOP_TOKENS]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": stops}))
    shutil.copyfile(template, folder / "chat_template.jinja")
    return tokenizer


class Script:
    """Answers each prompt with the next reply that `say` was given, or else with `default`.

    A reply is text, or a function from the prompt's text to text. The end of a turn is added to it.
    """

    def __init__(self, syntax, tokenizer):
        self.syntax = syntax
        self.tokenizer = tokenizer
        self.replies = deque()
        self.default = syntax.reply("OK.")
        self.prompts = []
        self.last_ids = []
        self.url = self.log = None

    def say(self, *replies):
        """Replaces any replies that are left over."""
        self.replies = deque(replies)

    def answer(self, ids):
        prompt = self.tokenizer.decode(ids, skip_special_tokens=False)
        self.prompts.append(prompt)
        self.last_ids = ids
        reply = self.replies.popleft() if self.replies else self.default
        text = reply(prompt) if callable(reply) else reply
        return self.tokenizer.encode(text + self.syntax.end, add_special_tokens=False).ids

    def run(self, connection):
        with connection, connection.makefile("rb") as stream:
            while header := stream.read(4):
                ids = self.answer(array("i", stream.read(4 * array("i", header)[0])).tolist())
                connection.sendall(array("i", [len(ids), *ids]))


@contextmanager
def scripted_model(model, syntax, template=None):
    """Yields a Script, the checkpoint's folder, and the standard input for `apus_scripted`."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "scripted"
        tokenizer = write_model(model, folder, template or TEMPLATES / f"{syntax}.jinja")
        script = Script(SYNTAXES[syntax], tokenizer)
        ours, theirs = socket.socketpair()
        threading.Thread(target=script.run, args=[ours], daemon=True).start()
        with theirs:
            yield script, folder, theirs


@contextmanager
def scripted_server(build, model, syntax, *flags, template=None):
    """Yields a Script with the server's `url` and `log()`. `syntax` is a key of SYNTAXES."""
    with (
        scripted_model(model, syntax, template) as (script, folder, stdin),
        start_server(build / "tests/apus_scripted", folder, *flags, stdin=stdin) as server,
    ):
        script.url, script.log = server.url, server.log
        yield script
