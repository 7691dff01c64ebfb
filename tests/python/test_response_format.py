"""`response_format` through the server. The random model says anything that the masks allow."""

import json
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from commands import succeed
from schema_cases import INTEGER, Cat, record, typed, varied_cases
from scripted import scripted_server
from serving import serve
from wire import HELLO, metrics, official_client, post, refusal

CHAT = "/v1/chat/completions"
BIRD = record(
    name=typed("string", minLength=4, maxLength=12),
    eggs=typed("array", items=typed("integer", minimum=0, maximum=9), minItems=1, maxItems=3),
)


def asking(schema, **fields):
    wanted = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
    return {"messages": HELLO, "response_format": wanted, "max_tokens": 600, "seed": 1} | fields


def check(choices, schema):
    for choice in choices:
        assert choice["finish_reason"] == "stop"
        jsonschema.validate(json.loads(choice["message"]["content"]), schema)


@pytest.fixture(scope="module")
def url(apus, byte_model):
    with serve(apus, byte_model, "--threads", 1) as address:
        yield address


def test_the_official_client_parses_a_reply(url):
    request = {"model": "tiny", "messages": HELLO, "response_format": Cat, "max_tokens": 400}
    chat = official_client(url).chat.completions
    whole = chat.parse(**request, seed=2).choices[0].message
    with chat.stream(**request, seed=2) as stream:
        assert stream.get_final_completion().choices[0].message.content == whole.content
    assert isinstance(whole.parsed, Cat)


def test_json_object_is_an_object(url):
    closers = {str(ord(mark)): 4 for mark in '"]}'}
    request = asking({}, response_format={"type": "json_object"}, n=6, logit_bias=closers)
    check(post(url, CHAT, request)["choices"], {"type": "object"})
    request = asking({}, response_format={"type": "json_object", "schema": BIRD})
    check(post(url, CHAT, request)["choices"], BIRD)


def test_a_model_that_prefers_whitespace_still_ends(url):
    request = asking(BIRD, temperature=0, logit_bias={"10": 100, "32": 90}, max_tokens=1000)
    check(post(url, CHAT, request)["choices"], BIRD)


def test_batching_and_the_cache_change_nothing(url):
    samplings = [{"temperature": 0}, {"n": 2}, {"top_k": 5}, {"top_p": 0.5, "logprobs": True}]
    requests = [asking(BIRD, **sampling) for sampling in samplings]
    alone = [post(url, CHAT, request)["choices"] for request in requests]
    with ThreadPoolExecutor(len(requests)) as pool:
        assert (
            list(pool.map(lambda request: post(url, CHAT, request)["choices"], requests)) == alone
        )
    check(sum(alone, []), BIRD)


def test_pausing_changes_nothing(apus, byte_model):
    flags = ("--ctx-size", 4096, "--prefill-size", 64, "--threads", 1)
    plan = json.loads(succeed(apus, "plan", "--model", byte_model, *flags, "--json").stdout)
    request = asking(record(text=typed("string", minLength=100, maxLength=110)), n=16)
    with serve(apus, byte_model, *flags) as roomy:
        expected = post(roomy, CHAT, request)["choices"]
    with serve(apus, byte_model, *flags, "--mem-limit", (plan["peak_bytes"] >> 20) + 4) as tight:
        assert post(tight, CHAT, request)["choices"] == expected
        assert metrics(tight)["apus_pauses_total"] > 0


def test_a_gpu_keeps_to_the_schema(gpu_apus, byte_model):
    schema = typed("string", pattern="^[a-z]{3}$")
    flags = ("--device", "cuda", "--ctx-size", 128, "--threads", 1, "--gpu-mem-limit", 2000)
    with serve(gpu_apus, byte_model, *flags) as address:
        for sampling in ({"temperature": 0}, {"top_k": 3, "n": 2}):
            check(post(address, CHAT, asking(schema, **sampling))["choices"], schema)


@pytest.mark.parametrize("stream", [False, True])
def test_a_schema_that_cannot_be_enforced_is_refused(url, stream):
    schema = record(tags=typed("array", contains=INTEGER))
    error = refusal(url, CHAT, asking(schema, stream=stream))
    assert '"contains" in the property "tags"' in error["message"]
    assert error["param"] == "response_format"


@pytest.mark.parametrize("syntax", ["xml", "json", "gemma"])
def test_thinking_stays_free_and_the_answer_is_bound(build, byte_model, syntax):
    thought, answer = 'Not JSON: {"a" <b>\n]', '{"name": "swift", "eggs": [2]}'
    request = asking(BIRD, chat_template_kwargs={"enable_thinking": True}, temperature=0)
    with scripted_server(build, byte_model, syntax) as server:
        server.say(*(server.syntax.reply(text, thought) for text in (answer, "No.")))
        obeying, defying = (post(server.url, CHAT, request)["choices"][0] for _ in range(2))
    assert obeying["message"]["content"] == answer
    for choice in (obeying, defying):
        assert choice["message"]["reasoning_content"].strip() == thought
    check([defying], BIRD)


@pytest.mark.parametrize("thinks", [False, True])
def test_markers_within_the_answer_are_content(build, byte_model, thinks):
    answer = '{"text": "<think>a</think> <tool_call>b</tool_call>"}'
    request = asking(record(text=typed("string")), chat_template_kwargs={"enable_thinking": thinks})
    with scripted_server(build, byte_model, "json") as server:
        server.say(server.syntax.reply(answer, "Hm." * thinks))
        assert post(server.url, CHAT, request)["choices"][0]["message"]["content"] == answer


def test_a_real_model_on_varied_schemas(pytestconfig, apus, smollm2):
    count = pytestconfig.getoption("schemas")
    if not count:
        pytest.skip("--schemas=250 runs it, for some minutes")

    def ask(schema):
        text = f"Write one short example of JSON for this schema: {json.dumps(schema)[:200]}"
        messages = [{"role": "user", "content": text}]
        request = asking(schema, messages=messages, max_tokens=120, temperature=0.8)
        return post(address, CHAT, request)["choices"][0]

    schemas = [schema for schema, _ in varied_cases(count)]
    with serve(apus, smollm2) as address, ThreadPoolExecutor(32) as pool:
        replies = list(zip(pool.map(ask, schemas), schemas, strict=True))
    finished = [pair for pair in replies if pair[0]["finish_reason"] != "length"]
    print(f"{len(finished)} of {len(replies)} replies finished")
    for choice, schema in finished:
        check([choice], schema)
    assert len(finished) > len(replies) * 0.7
