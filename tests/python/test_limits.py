"""The limits of docs/limits.md: input at each works, and input past it is refused with the cause.

Every process has a cap on processor time, so work that grows with the square of its input ends it.
"""

import bisect
import json
import os
import resource
import shutil
from contextlib import ExitStack, contextmanager

import multimodal_cases
import pytest
from commands import assert_refused, attempt, succeed
from dialects import MESSAGES, RESPONSES
from media_files import sound
from mock_openai import END, MockOpenAI, delta
from pseudo_terminal import PROMPT, on_terminal
from scripted import TEMPLATES
from serving import TINY_CONFIG, start_server, wait_until
from tensor_files import join_file, read_folder, split_file, write_file
from tokenizer_cases import Driver, added, metaspace, normalizers, splitters, step
from wire import (
    HELLO,
    events,
    fetch,
    open_socket,
    post,
    read_response,
    refusal,
    request_bytes,
    send,
)

pytestmark = pytest.mark.plain_only
large = pytest.mark.large

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
CHAT, COMPLETE = "/v1/chat/completions", "/v1/completions"
GOOD = {"messages": HELLO, "prompt": "a", "max_tokens": 1}
MEMORY, SECONDS = 1024, 20  # MiB, and those of the processor.
USUAL_OPEN_FILES = 1024
CONTEXT = 2048
# It shows only the last tool and messages, so that any number of them fits the context.
BRIEF = "{{ (tools or [])[-1:] }}{% for m in messages[-3:] %}<tool_call>{{ m|tojson }}{% endfor %}"


def cap():
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (USUAL_OPEN_FILES, most))


def capped(apus, *words, **options):
    return attempt(apus, *words, preexec_fn=cap, **options)


@contextmanager
def capped_server(apus, model, *flags, memory=MEMORY):
    flags = (*flags, "--threads", 1, "--mem-limit", memory)
    with start_server(apus, model, *flags, preexec_fn=cap) as server:
        yield server
        assert server.memory("VmHWM") <= memory * MIB


@pytest.fixture(scope="module")
def url(apus, byte_model, tmp_path_factory):
    template = tmp_path_factory.mktemp("limits") / "brief.jinja"
    template.write_text(BRIEF)
    flags = ("--chat-template-file", template, "--ctx-size", CONTEXT)
    with capped_server(apus, byte_model, *flags) as server:
        yield server.url


def nest(depth, wrap, inner):
    for _ in range(depth):
        inner = wrap(inner)
    return inner


def names(count):
    return [f"name{number:05}" for number in range(count)]


def body_with(text):
    """A good request with one more member, whose JSON is `text`."""
    return f'{{"prompt": "a", "max_tokens": 1, "more": {text}}}'.encode()


def chat_tools(count):
    return [{"type": "function", "function": {"name": name}} for name in names(count)]


def flat_tools(count):
    return [{"type": "function", "name": name} for name in names(count)]


def anthropic_tools(count):
    return [{"name": name, "input_schema": {"type": "object"}} for name in names(count)]


def responses_body(**fields):
    return {"input": "a", "max_output_tokens": 1} | fields


# A route, the limit, and the body that has so many.
REQUESTS = {
    "values": (COMPLETE, 4 << 20, lambda n: body_with("[" + "0," * (n - 5) + "0]")),
    "nesting": (COMPLETE, 256, lambda n: body_with("[" * (n - 1) + "]" * (n - 1))),
    "n": (CHAT, 128, lambda n: GOOD | {"n": n}),
    "choices": (COMPLETE, 2048, lambda n: GOOD | {"prompt": ["a"] * n}),
    "logprobs": (COMPLETE, 20, lambda n: GOOD | {"logprobs": n}),
    "top_logprobs": (CHAT, 20, lambda n: GOOD | {"logprobs": True, "top_logprobs": n}),
    "stop": (CHAT, 1024, lambda n: GOOD | {"stop": names(n)}),
    "stop_sequences": (MESSAGES, 1024, lambda n: GOOD | {"stop_sequences": names(n)}),
    "chat tools": (
        CHAT,
        4096,
        lambda n: GOOD | {"tools": chat_tools(n), "tool_choice": "required"},
    ),
    "message tools": (MESSAGES, 4096, lambda n: GOOD | {"tools": anthropic_tools(n)}),
    "response tools": (RESPONSES, 4096, lambda n: responses_body(tools=flat_tools(n))),
    "context": (COMPLETE, CONTEXT - 1, lambda n: GOOD | {"prompt": "a" * n}),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_a_request(url, name):
    path, limit, body = REQUESTS[name]
    post(url, path, body(limit))
    status, answer = send(url, "POST", path, body(limit + 1))
    assert status == 400 and str(limit) in answer["error"]["message"]


def test_a_body(url):
    body = json.dumps(GOOD).encode()
    post(url, COMPLETE, body.ljust(100 * MIB))
    assert "100 MiB" in refusal(url, COMPLETE, body.ljust(100 * MIB + 1), 413)["message"]


# Each with the bytes that count besides the headers' own.
HEADERS = {
    "one": ([], 0),
    "many": ([f"X-{name}: a" for name in names(30)], 0),
    "a cookie": (["Cookie: a=" + "a" * 29 * KIB], 2 + 29 * KIB),
}


def answer_to_headers(url, fields, size):
    room = size - len(request_bytes(COMPLETE, GOOD, *fields, "X-Trace: ").split(b"\r\n\r\n")[0]) - 4
    with open_socket(url) as sock:
        sock.sendall(request_bytes(COMPLETE, GOOD, *fields, "X-Trace: " + "a" * room))
        with read_response(sock) as response:
            return response.status, response.read().decode()


@pytest.mark.parametrize("name", HEADERS)
def test_headers(url, name):
    fields, besides = HEADERS[name]
    assert answer_to_headers(url, fields, 60 * KIB - besides)[0] == 200
    status, text = answer_to_headers(url, fields, 60 * KIB - besides + 1)
    assert status == 431 and "limit of 60 KiB" in text


def test_hundreds_of_headers(url):
    fields = [f"X-{name}: a" for name in names(700)]
    assert answer_to_headers(url, fields, 60 * KIB - 64 * len(fields))[0] == 200


def test_headers_that_fill_a_connection(url):
    assert fetch(url, "POST", COMPLETE, GOOD, {"X-Trace": "a" * 64 * KIB})[0].status == 431


def test_connections(apus, byte_model):
    with capped_server(apus, byte_model, "--ctx-size", 64) as server:
        with ExitStack() as held:
            for _ in range(576):
                sock = held.enter_context(open_socket(server.url))
                sock.sendall(request_bytes(COMPLETE, GOOD))
                with read_response(sock) as response:
                    assert (response.status, response.will_close) == (200, False)
                    response.read()
            error = refusal(server.url, COMPLETE, GOOD, 503)
            assert error["code"] == "overloaded" and "576" in error["message"]
        wait_until(lambda: send(server.url, "POST", COMPLETE, GOOD)[0] == 200)


def with_added_token(model, folder, token):
    """It takes the place of the last, so that the vocabulary keeps its size."""
    shutil.copytree(model, folder)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocab = tokenizer["model"]["vocab"]
    vocab[token["content"]] = vocab.pop(max(vocab, key=vocab.get))
    tokenizer["added_tokens"].append(token | {"id": vocab[token["content"]]})
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def test_a_prompt_of_32_bytes_for_each_token_of_context(apus, byte_model, tmp_path):
    context = 160 * KIB
    model = with_added_token(byte_model, tmp_path / "model", added("x" * KIB))
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"max_position_embeddings": context}))
    text = "x" * 32 * context
    with capped_server(apus, model, "--ctx-size", context) as server:
        usage = post(server.url, COMPLETE, GOOD | {"prompt": text})["usage"]
        assert usage["prompt_tokens"] == len(text) // KIB
        error = refusal(server.url, COMPLETE, GOOD | {"prompt": text + "x"})
        assert f"{len(text) + 1} bytes > {len(text)}" in error["message"]


@pytest.mark.parametrize("size", [4 * MIB + 1, pytest.param(99 * MIB, marks=large)])
def test_a_prompt_far_past_the_context_is_not_tokenized(url, size):
    assert f"{4 * MIB} tokens >" in refusal(url, COMPLETE, {"prompt": "a" * 4 * MIB})["message"]
    text = "a" * size
    for path, field, value in [
        (COMPLETE, "prompt", text),
        (CHAT, "messages", [{"role": "user", "content": text}]),
    ]:
        error = refusal(url, path, {field: value})
        assert (error["code"], error["param"]) == ("context_length_exceeded", field)
        assert "prompt is too long" in error["message"] and f"bytes > {4 * MIB}" in error["message"]


def past_calls(count):
    ids = names(count)
    calls = [{"id": id, "function": {"name": "name04095", "arguments": "{}"}} for id in ids]
    results = [{"role": "tool", "tool_call_id": id, "content": "a"} for id in reversed(ids)]
    return [*HELLO, {"role": "assistant", "tool_calls": calls}, *results]


# What only the body's size bounds.
CROWDS = {
    "messages": (CHAT, lambda n: {"messages": HELLO * n}),
    "late systems": (CHAT, lambda n: {"messages": HELLO + [HELLO[0] | {"role": "system"}] * n}),
    "calls": (CHAT, lambda n: {"messages": past_calls(n // 2), "tools": chat_tools(4096)}),
    "blocks": (MESSAGES, lambda n: GOOD | {"system": [{"type": "text", "text": "a"}] * n}),
    "keys": (CHAT, lambda n: GOOD | {"chat_template_kwargs": dict.fromkeys(names(n))}),
    "tools again": (RESPONSES, lambda n: responses_body(tools=flat_tools(4096) * (n // 1000))),
}


@large
@pytest.mark.parametrize("name", CROWDS)
def test_many_of_anything_take_linear_time(apus, byte_model, name):
    path, body = CROWDS[name]
    flags = ("--chat-template-file", TEMPLATES / "xml.jinja", "--ctx-size", 64)
    with capped_server(apus, byte_model, *flags) as server:
        status, answer = send(server.url, "POST", path, body(300_000))
        assert status == 200 or "prompt is too long" in answer["error"]["message"]


def chain(depth):
    links = {f"d{i}": {"$ref": f"#/$defs/d{i + 1}"} for i in range(1, depth)}
    return {"$ref": "#/$defs/d1", "$defs": links | {f"d{depth}": {"const": 1}}}


def patterns(count):
    return {"patternProperties": {f"^{name}$": {"const": 1} for name in names(count)}}


SCHEMAS = {
    "enum": (10_000, lambda n: {"enum": names(n)}),
    "allOf": (32, lambda n: {"allOf": [{"maxLength": 9 + i} for i in range(n)]}),
    "$ref": (64, chain),
    "patternProperties": (16, patterns),
    "uniqueItems": (64, lambda n: {"items": {"enum": names(n)}, "uniqueItems": True}),
    "multipleOf": (1000, lambda n: {"type": "integer", "multipleOf": n}),
    "pattern": (64, lambda n: {"pattern": nest(n, "({})".format, "a")}),
}


def asking(schema, tokens=8):
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    return GOOD | {"response_format": wanted, "max_tokens": tokens}


@pytest.mark.parametrize("keyword", SCHEMAS)
def test_a_schema(url, keyword):
    limit, schema = SCHEMAS[keyword]
    assert post(url, CHAT, asking(schema(limit)))["choices"][0]["message"]["content"]
    message = refusal(url, CHAT, asking(schema(limit + 1)))["message"]
    assert message.startswith("cannot enforce") and str(limit) in message


def test_the_states_of_a_pattern(url):
    """Beside one for each letter, there are the start and the state that nothing leaves."""
    answer = post(url, CHAT, asking({"type": "string", "pattern": "^a{99998}$"}))
    assert "aa" in answer["choices"][0]["message"]["content"]
    error = refusal(url, CHAT, asking({"type": "string", "pattern": "^a{99999}$"}))
    assert "more than 100000 states" in error["message"]


def test_the_work_of_compiling_a_schema(apus, byte_model):
    with capped_server(apus, byte_model, "--ctx-size", 64) as server:

        def is_refused(count):
            items = [{"type": "string", "pattern": f"^a{{{10_000 + i}}}$"} for i in range(count)]
            before = server.processor_seconds()
            status, answer = send(server.url, "POST", CHAT, asking({"prefixItems": items}, 1))
            assert server.processor_seconds() - before < 1
            assert status in (200, 400)
            assert status == 200 or "limit is 41943040 steps" in answer["error"]["message"]
            return status != 200

        assert 20 < bisect.bisect(range(64), False, key=is_refused) < 64


def ambiguous_arrays(count):
    """Every bracket that opens may be any of `count` arrays."""
    array = {"type": "array", "minItems": 1, "items": {"$ref": "#/$defs/item"}}
    arrays = {"anyOf": [array | {"maxItems": 100 + i} for i in range(count)]}
    item = {"anyOf": [{"$ref": "#/$defs/arrays"}, {"const": 1}]}
    return {"$ref": "#/$defs/arrays", "$defs": {"arrays": arrays, "item": item}}


@large
def test_the_memory_of_following_a_schema(apus, byte_model):
    def brackets(count):
        return asking(ambiguous_arrays(10_000), count) | {
            "logit_bias": {ord("["): 100},
            "temperature": 0,
        }

    with capped_server(apus, byte_model, "--ctx-size", 256) as server:
        idle = server.memory("VmRSS")
        with open_socket(server.url) as sock:
            sock.sendall(request_bytes(CHAT, brackets(200) | {"stream": True}))
            *chunks, failure, _ = events(read_response(sock))
        assert "limit is 1000000 positions" in failure["error"]["message"]
        reached = "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)
        assert reached.startswith("[" * 10)
        (choice,) = post(server.url, CHAT, brackets(len(reached)))["choices"]
        assert choice["message"]["content"] == reached
        assert server.memory("VmHWM") - idle <= 150 * MIB


def test_the_work_of_following_a_schema(url):
    strings = [{"type": "string", "maxLength": 100 + i} for i in range(3000)]
    error = refusal(url, CHAT, asking({"anyOf": strings}, 100) | {"seed": 1}, 500)
    assert "limit is 2097152 steps a token" in error["message"]


def test_a_long_list_of_titled_values(url):
    branches = [{"const": name, "title": name.upper()} for name in names(5000)]
    (choice,) = post(url, CHAT, asking({"oneOf": branches}, 100))["choices"]
    assert json.loads(choice["message"]["content"]) in names(5000)
    assert "must differ" in refusal(url, CHAT, asking({"oneOf": branches[:9] * 2}))["message"]


@pytest.fixture
def run(apus, byte_model):
    def run(*words, model=byte_model, **options):
        flags = ("--max-tokens", 1, "--ctx-size", 64, "--threads", 1, "--mem-limit", MEMORY)
        return capped(apus, "run", "--model", model, *flags, *words, **options)

    return run


def counting_down(depth):
    return "{% macro f(n) %}{{ f(n - 1) if n else 0 }}{% endmacro %}" + f"{{{{ f({depth - 1}) }}}}"


TEMPLATE_LIMITS = [
    (MIB, lambda n: "a{#" + " " * (n - 5) + "#}", "limit of 1 MiB"),
    (200, counting_down, "200"),
    (100_000, lambda n: f"{{{{ range({n})|length }}}}", "100000"),
    pytest.param(
        128 * MIB,
        lambda n: f"{{{{ ('a' * ({n} if messages[0].content == 'go' else 1))|length }}}}",
        "128 MiB",
        marks=large,
    ),
]


@pytest.mark.parametrize(("limit", "source", "words"), TEMPLATE_LIMITS)
def test_a_template(run, tmp_path, limit, source, words):
    for size in (limit, limit + 1):
        (tmp_path / "template").write_text(source(size))
        result = run("--chat-template-file", tmp_path / "template", "go")
        assert result.returncode == size - limit, result.stderr
    assert words in result.stderr


@large
@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("{% for a in range(99999) %}{{ s.count('b') or '' }}{% endfor %}", "1000000000 steps"),
        (
            "{{ range(99999)|map('string')|map('center', 99999)|list|length }}",
            "1024 MiB of working",
        ),
    ],
)
def test_a_template_that_would_not_end(apus, byte_model, tmp_path, body, words):
    start = "{% set s = 'a' * 9999999 %}{% if messages[0].content == 'go' %}"
    (tmp_path / "template").write_text(start + body + "{% endif %}")
    flags = ("--chat-template-file", tmp_path / "template", "--ctx-size", 64, "--mem-limit", 1500)
    assert words in capped(apus, "run", "--model", byte_model, *flags, "go").stderr


def test_a_templates_stack(apus, byte_model, tmp_path):
    """A level's size is the compiler's choice, so this searches for the last that works."""
    (tmp_path / "template").write_text(
        "{% set ns = namespace(v=0) %}{% for _ in range(messages[0].content|int) %}"
        "{% set ns.v = [ns.v] %}{% endfor %}{{ ns.v|tojson|length }}"
    )
    flags = ("--chat-template-file", tmp_path / "template", "--ctx-size", 64)
    with capped_server(apus, byte_model, *flags) as server:

        def is_refused(depth):
            body = {"messages": [{"role": "user", "content": str(depth)}]}
            status, answer = send(server.url, "POST", "/apply-template", body)
            if status == 200:
                assert answer["prompt"] == str(2 * depth + 1)
            else:
                assert status == 400 and "limit of 320 KiB of stack" in answer["error"]["message"]
            return status != 200

        # A level takes between 16 bytes and 1 KiB.
        assert 320 < bisect.bisect(range(100_000), False, key=is_refused) < 320 * KIB // 16


def test_repeated_flags(run):
    assert run(*["--stop", "never"] * 1024, "a").returncode == 0
    assert "--stop passes the limit of 1024" in run(*["--stop", "never"] * 1025, "a").stderr


def test_files_past_their_limit_are_not_read(apus, byte_model, run, tmp_path):
    def hollow(size):
        with open(path, "w") as file:
            file.truncate(size * MIB + 1)
        return path

    path = tmp_path / "config.json"
    with open(hollow(100)) as file:
        assert_refused(run(stdin=file), "standard input", "limit of 100 MiB")
    assert_refused(run("--image", hollow(256), "a"), path, "limit of 256 MiB")
    assert_refused(capped(apus, "plan", "--model", hollow(256)), path, "limit of 256 MiB")
    assert_refused(capped(apus, "score", hollow(1024), "--model", byte_model), "limit of 1024 MiB")


def pad(path, text, size):
    with open(path, "w") as file:
        file.write(text.ljust(size))
    return path


@large
def test_files_at_their_limit_are_read(apus, byte_model, run, tmp_path):
    folder = shutil.copytree(byte_model, tmp_path / "model")
    pad(folder / "config.json", (folder / "config.json").read_text(), 256 * MIB)
    assert run("a", model=folder).returncode == 0
    mock = MockOpenAI()
    try:
        mock.streams = [[delta(content="Yes."), END]]
        with open(pad(tmp_path / "prompt", "a", 100 * MIB)) as file:
            assert capped(apus, "run", "--url", mock.url, stdin=file).stdout == "Yes.\n"
        assert len(mock.bodies.pop()["messages"][0]["content"]) == 100 * MIB
        saved = json.dumps({"format": "apus-conversation", "version": 1, "messages": HELLO})
        with on_terminal([apus, "run", "--url", mock.url], {"HOME": str(tmp_path)}) as terminal:
            terminal.expect(PROMPT)
            pad(tmp_path / "chat", saved, 256 * MIB)
            assert "Hello" in terminal.enter("/load ~/chat")
            os.truncate(tmp_path / "chat", 256 * MIB + 1)
            assert "limit of 256 MiB" in terminal.enter("/load ~/chat")
    finally:
        mock.close()


@large
def test_a_text_to_score(apus, byte_model, tmp_path):
    """One token swallows the spaces, so that the text is scored whole, to its last byte."""
    model = with_added_token(byte_model, tmp_path / "model", added("<gap>", "rstrip"))
    path = tmp_path / "text"

    def score():
        flags = ("--model", model, "--threads", 1, "--mem-limit", 2200, "--json")
        result = capped(apus, "score", path, *flags)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    path.write_text("first<gap>last")
    expected = score()
    with path.open("w") as file:
        file.write("first<gap>".ljust(MIB - len("last")))
        file.writelines([" " * MIB] * (KIB - 1) + ["last"])
    assert path.stat().st_size == GIB
    assert score() == expected
    path.unlink()


def write_multimodal(name, tmp_path):
    return multimodal_cases.write(multimodal_cases.BY_NAME[name], tmp_path / "model")


def test_files_in_a_request(apus, tmp_path):
    def body(count):
        parts = [multimodal_cases.Picture(16, 16, seed).part() for seed in range(count)]
        return GOOD | {"messages": [{"role": "user", "content": parts}]}

    with capped_server(apus, write_multimodal("qwen", tmp_path), "--ctx-size", 8192) as server:
        answers = [post(server.url, CHAT, body(count)) for count in (1, 2, 1000)]
        one, two, most = (answer["usage"]["prompt_tokens"] for answer in answers)
        assert most == one + 999 * (two - one) > 1000
        assert "limit of 1000" in refusal(server.url, CHAT, body(1001))["message"]


def test_the_lowest_rate_of_a_clip(run, tmp_path):
    model, path = write_multimodal("gemma-e2b", tmp_path), tmp_path / "clip.wav"
    path.write_bytes(sound(1000, 0.5))
    assert run("--audio", path, "a", model=model).returncode == 0
    path.write_bytes(sound(999, 0.5))
    result = run("--audio", path, "a", model=model)
    assert result.returncode == 1 and "999 Hz, not from 1000" in result.stderr


@large
@pytest.mark.parametrize(
    ("flag", "media"),
    [("--image", multimodal_cases.Picture(64, 64)), ("--audio", multimodal_cases.Clip(0.5))],
)
def test_a_media_file(run, tmp_path, flag, media):
    model, path = write_multimodal("gemma-e2b", tmp_path), tmp_path / "file"
    words = (flag, path, "--ctx-size", 256, "--max-tokens", 8, "--temp", 0, "a")
    path.write_bytes(media.file())
    expected = run(*words, model=model).stdout
    os.truncate(path, 256 * MIB)
    result = run(*words, model=model)
    assert (result.returncode, result.stdout) == (0, expected), result.stderr
    os.truncate(path, 256 * MIB + 1)
    assert_refused(run(*words, model=model), path, "limit of 256 MiB")


NARROW = TINY_CONFIG | {"hidden_size": 32, "intermediate_size": 32, "head_dim": 16}
MIXTURE = {
    "model_type": "qwen3_5_moe_text",
    "num_hidden_layers": 1,
    "head_dim": 32,
    "layer_types": ["full_attention"],
    "num_experts": 65,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 32,
}


def synthesize(apus, folder, config):
    (folder / "config.json").write_text(json.dumps(NARROW | config))
    succeed(apus, "synth", folder / "config.json", "--bits", 16, "--out", folder / "model")
    return folder / "model"


@pytest.mark.parametrize(
    ("key", "limit", "family"),
    [
        ("num_hidden_layers", 1024, {}),
        ("head_dim", 512, {}),
        ("max_position_embeddings", 1 << 24, {}),
        pytest.param("num_experts", 4096, MIXTURE, marks=large),
        ("num_experts_per_tok", 64, MIXTURE),
        pytest.param("vocab_size", 1 << 20, {}, marks=large),
    ],
)
def test_a_model(apus, run, tmp_path, key, limit, family):
    model = synthesize(apus, tmp_path, family | {key: limit})
    assert run("a", model=model).returncode == 0
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {key: limit + 1}))
    assert_refused(run("a", model=model), key, limit)


@large
def test_shards(apus, run, tmp_path):
    model = synthesize(apus, tmp_path, {"num_hidden_layers": 57})
    expected = run("--temp", 0, "a", model=model).stdout
    tensors = list(read_folder(model).items())
    for count in (512, 513):
        for path in model.glob("model*"):
            path.unlink()
        for at in range(count):
            path = model / f"model-{at + 1:05}-of-{count:05}.safetensors"
            write_file(path, dict(tensors[at::count]))
        result = run("--temp", 0, "a", model=model)
        assert result.stdout == expected if count == 512 else "at most 512 shards" in result.stderr


@large
def test_a_shards_header(byte_model, run, tmp_path):
    model = shutil.copytree(byte_model, tmp_path / "model")
    (shard,) = model.glob("*.safetensors")
    header, data = split_file(shard.read_bytes())
    shard.write_bytes(join_file(json.dumps(header).encode().ljust(10**8), data))
    assert run("a", model=model).returncode == 0
    shard.write_bytes(join_file(json.dumps(header).encode().ljust(10**8 + 1), data))
    assert_refused(run("a", model=model), shard, "header", 10**8)


def bpe(tokens=2, **fields):
    vocab = {"a": 0} | {f"w{id}": id for id in range(1, tokens)}
    return {"model": step("BPE", vocab=vocab, merges=[])} | fields


def merging(count):
    return {"model": step("BPE", vocab={"a": 0, "aa": 1}, merges=["a a"] * count)}


@pytest.mark.parametrize(
    ("limit", "document"),
    [
        (1024, lambda n: bpe(added_tokens=[added("x" * n)])),
        (64, lambda n: bpe(normalizer=normalizers(*[step("NFC")] * n))),
        (64, lambda n: bpe(pre_tokenizer=splitters(*[metaspace("first", splits=True)] * n))),
        pytest.param(1 << 21, bpe, marks=large),
        pytest.param((1 << 22) - 1, merging, marks=large),
    ],
)
def test_a_tokenizer(build, tmp_path, limit, document):
    driver = Driver(build, tmp_path)
    assert driver.encode(document(limit), ["a"]) == [[0]]
    assert str(limit) in driver.run(document(limit + 1)).stderr.decode()
