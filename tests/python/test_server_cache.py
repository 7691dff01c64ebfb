"""The prompt cache as a client sees it: with published templates, and across restarts."""

import json
import os
import random
import signal
import subprocess
import threading
from contextlib import suppress
from http.client import HTTPException

import pytest
from commands import assert_refused, attempt, succeed
from jinja_oracle import ENVIRONMENT
from serving import serve, start_server
from tokenizers import Tokenizer
from wire import post

SIZES = {
    "vocab_size": 320,
    "max_position_embeddings": 16384,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 32,
}
FAMILIES = {
    "gemma4": {
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 100,
        "global_head_dim": 32,
        "hidden_size_per_layer_input": 0,
    },
    "qwen3_5": {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 1,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
    },
}
TEMPLATES = {"gemma4": "gemma-4.jinja", "qwen3_5": "qwen3.5.jinja"}
# Qwen's template needs no more than a synthetic checkpoint has. The first two end a reply.
GEMMA_TOKENS = (
    *("<turn|>", "<|tool_response>", "<bos>", "<|turn>", "<|channel>", "<channel|>", "<|think|>"),
    *("<|tool>", "<tool|>", "<|tool_call>", "<tool_call|>", "<tool_response|>", '<|"|>'),
)
FIRST_WORD = 259
LETTERS = {str(byte): 50 for byte in b"abcdefgh"}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "read",
            "description": "Reads",
            "parameters": {"type": "object", "properties": {"path": {"type": "string"}}},
        },
    }
]


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def add_gemma_tokens(model):
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    names = dict(enumerate(GEMMA_TOKENS, FIRST_WORD))
    vocab = tokenizer["model"]["vocab"]
    tokenizer["model"]["vocab"] = {names.get(id, name): id for name, id in vocab.items()}
    like = tokenizer["added_tokens"][0]
    tokenizer["added_tokens"] += [like | {"id": id, "content": name} for id, name in names.items()]
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    edit_json(model / "tokenizer_config.json", bos_token="<bos>")
    edit_json(model / "generation_config.json", eos_token_id=[FIRST_WORD, FIRST_WORD + 1])


def write_model(apus, parent, family, **sizes):
    config = {"model_type": family, "text_config": SIZES | FAMILIES[family] | sizes}
    (parent / "config.json").write_text(json.dumps(config))
    succeed(apus, "synth", parent / "config.json", "--bits", 32, "--out", parent / "model")
    return parent / "model"


def cached_tokens(answer):
    return answer["usage"]["prompt_tokens_details"]["cached_tokens"]


class Chats:
    """A server with a family's own template, and Jinja2 and `tokenizers` to count beside it."""

    def __init__(self, url, model, template):
        self.url = url
        self.template = ENVIRONMENT.from_string(template.read_text())
        self.tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))

    def tokens(self, messages, **variables):
        text = self.template.render(messages=messages, bos_token="<bos>", **variables)
        return self.tokenizer.encode(text).ids

    def ask(self, messages, tools=None, **variables):
        body = {"messages": messages, "max_tokens": 6, "logit_bias": LETTERS, "tools": tools}
        answer = post(self.url, "/v1/chat/completions", body | {"chat_template_kwargs": variables})
        prompt = self.tokens(messages, tools=tools, add_generation_prompt=True, **variables)
        assert answer["usage"]["prompt_tokens"] == len(prompt)
        return answer


@pytest.fixture(scope="module", params=FAMILIES)
def chats(request, apus, templates, tmp_path_factory):
    model = write_model(apus, tmp_path_factory.mktemp(request.param), request.param)
    if request.param == "gemma4":
        add_gemma_tokens(model)
    template = templates / TEMPLATES[request.param]
    with serve(apus, model, "--chat-template-file", template, "--threads", 1) as url:
        yield Chats(url, model, template)


def message(role, content, **more):
    return {"role": role, "content": content, **more}


@pytest.mark.parametrize("thinks", [False, True])
def test_a_turn_computes_at_most_the_previous_reply_and_the_new_message(chats, thinks):
    messages = [message("system", f"Thinking is {thinks}.")]
    history = 0
    for turn in range(50):
        messages.append(message("user", f"Question {turn}?"))
        answer = chats.ask(messages, enable_thinking=thinks)
        assert cached_tokens(answer) >= history, turn
        history = len(chats.tokens(messages, enable_thinking=thinks))
        reply = answer["choices"][0]["message"]
        messages.append(message("assistant", reply["content"] or "Yes.", reasoning_content="Hm."))
    assert history > 10 * FAMILIES["gemma4"]["sliding_window"]

    edited = [*messages[:-4], message("user", "Another question?")]
    before = len(chats.tokens([*messages[:-4], message("user", "")], enable_thinking=thinks))
    empty = len(chats.tokens([message("user", "")]))
    assert cached_tokens(chats.ask(edited, enable_thinking=thinks)) >= before - empty


@pytest.mark.parametrize("replays_thoughts", [False, True])
def test_the_question_outlasts_twenty_tool_rounds(chats, replays_thoughts):
    options = {"tools": TOOLS, "enable_thinking": True}
    messages = [message("system", f"Replay: {replays_thoughts}."), message("user", "Read them.")]
    question = history = len(chats.tokens(messages, **options))
    chats.ask(messages, **options)
    for round in range(20):
        function = {"name": "read", "arguments": {"path": f"file {round}"}}
        call = {"id": f"call{round}", "type": "function", "function": function}
        thought = {"reasoning_content": "The next one."} if replays_thoughts else {}
        messages.append(message("assistant", "", tool_calls=[call], **thought))
        messages.append(message("tool", "user text " * (round % 8), tool_call_id=call["id"]))
        assert cached_tokens(chats.ask(messages, **options)) >= history, round
        history = len(chats.tokens(messages, **options))
    messages += [message("assistant", "Done."), message("user", "And now?")]
    assert cached_tokens(chats.ask(messages, **options)) >= question


def complete(url, seed, length=400):
    prompt = random.Random(seed).choices(range(256), k=length)
    body = {"prompt": prompt, "max_tokens": 4, "seed": 1, "logprobs": 2, "ignore_eos": True}
    answer = post(url, "/v1/completions", body)
    return answer["choices"], cached_tokens(answer)


def test_the_cache_can_be_turned_off(apus, byte_model):
    for flags, expected in (((), 399), (("--cache-ram", 0), 0)):
        with serve(apus, byte_model, *flags) as url:
            choices, _ = complete(url, 1)
            assert complete(url, 1) == (choices, expected)


def kill_in_a_write(server, draft):
    """Sends requests until the server is caught with a file half written."""

    def ask():
        with suppress(OSError, HTTPException):
            for seed in range(2, 300):
                complete(server.url, seed, 70)

    asker = threading.Thread(target=ask)
    asker.start()
    while asker.is_alive():
        if draft.exists():
            server.process.send_signal(signal.SIGSTOP)
            os.waitpid(server.process.pid, os.WUNTRACED)
            if draft.exists():
                server.process.kill()
                break
            server.process.send_signal(signal.SIGCONT)
        asker.join(0.0005)
    asker.join()


def test_a_kill_during_a_write_costs_only_that_entry(apus, tmp_path):
    # The state has 8 MiB, and so takes several pieces to write.
    wide = {"linear_num_value_heads": 32, "linear_key_head_dim": 256, "linear_value_head_dim": 256}
    model = write_model(apus, tmp_path, "qwen3_5", **wide)
    flags = ("--cache-dir", tmp_path / "cache", "--cache-ram", 0, "--threads", 1)
    draft = tmp_path / "cache" / "apus-prompts" / "draft"
    with serve(apus, model, *flags) as url:
        choices, _ = complete(url, 1, 100)
    with start_server(apus, model, *flags, status=-signal.SIGKILL) as server:
        kill_in_a_write(server, draft)
    assert draft.exists()
    with serve(apus, model, *flags, "--isa", "portable") as url:
        assert not draft.exists()
        assert complete(url, 1, 100) == (choices, 99)


def test_run_keeps_to_the_cap(apus, byte_model, tmp_path):
    flags = ("--cache-dir", tmp_path, "--cache-size", 1, "--raw", "--max-tokens", 1)
    for hits in (False, True):
        log = succeed(apus, "run", "--model", byte_model, *flags, "a" * 2500).stderr
        assert ("cached)" in log) == hits
    assert 2**19 < sum(file.stat().st_size for file in tmp_path.glob("*/*")) <= 2**20


def test_a_cache_that_cannot_work_is_refused(apus, byte_model, tmp_path):
    def run(*flags):
        return attempt(apus, "run", "--model", byte_model, *flags, "a", stdin=subprocess.DEVNULL)

    assert_refused(run("--cache-size", 1), "--cache-size", "--cache-dir")
    (tmp_path / "file").touch()
    (tmp_path / "apus-prompts").symlink_to(tmp_path)
    for folder in (tmp_path / "file", tmp_path):
        assert_refused(run("--cache-dir", folder), "--cache-dir", folder)
