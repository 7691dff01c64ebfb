"""Who is let in: the key, the Host and Origin of a request, and CORS."""

import json

import openai
import pytest
from commands import assert_refused, attempt
from serving import serve, start_server
from wire import HELLO, fetch, official_client, open_socket, post, read_response, refusal, send

CHAT = "/v1/chat/completions"
QUICK = {"messages": HELLO, "max_tokens": 1}
FLAGS = ["--threads", 1, "--ctx-size", 256]
KEY = "open sesame"
SIGNED = {"Authorization": f"Bearer {KEY}"}
PAGE = "https://chat.example:8443"


@pytest.fixture(scope="module")
def plain(apus, byte_model):
    with serve(apus, byte_model, *FLAGS) as url:
        yield url


@pytest.fixture(scope="module")
def guarded(apus, byte_model):
    lists = ["--cors", "app://editor", "--cors", PAGE, "--allow-host", "box.example"]
    with start_server(apus, byte_model, *FLAGS, "--api-key", KEY, *lists) as started:
        yield started


def chat(url, headers):
    response, body = fetch(url, "POST", CHAT, QUICK, headers)
    return response, json.loads(body).get("error")


@pytest.mark.parametrize("offer", [f"Bearer {KEY}", f"bearer {KEY}", KEY])
def test_the_key_opens(guarded, offer):
    assert chat(guarded.url, {"Authorization": offer})[0].status == 200


@pytest.mark.parametrize(
    "offer", [None, "", "Bearer ", f"Bearer {KEY[:-1]}", f"{KEY}s", KEY.upper()]
)
def test_nothing_else_does(guarded, offer):
    response, error = chat(guarded.url, {} if offer is None else {"Authorization": offer})
    assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert (error["type"], error["code"]) == ("invalid_request_error", "invalid_api_key")
    assert KEY[:-1] not in error["message"] + guarded.log()


def test_the_key_guards_all_but_health_and_metrics(guarded):
    for path in ["/v1/completions", "/tokenize", "/detokenize", "/apply-template", "/other"]:
        refusal(guarded.url, path, QUICK, 401)
    for path, status in [
        ("/v1/models", 401),
        ("/health/", 401),
        ("/health", 200),
        ("/metrics", 200),
    ]:
        assert fetch(guarded.url, "GET", path)[0].status == status
    with official_client(guarded.url) as client:
        with pytest.raises(openai.AuthenticationError):
            client.models.list()
        assert client.with_options(api_key=KEY).models.list().data


def test_a_body_without_the_key_is_not_kept(guarded):
    before = send(guarded.url, "GET", "/health")[1]["memory"]["peak_mb"]
    refusal(guarded.url, CHAT, b" " * (32 << 20), 401)
    assert send(guarded.url, "GET", "/health")[1]["memory"]["peak_mb"] < before + 8
    with open_socket(guarded.url) as sock:
        sock.sendall(
            b"POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n"
        )
        assert read_response(sock).status == 401


@pytest.mark.parametrize(
    "host", ["localhost", "LocalHost.:80", "app.localhost:1", "192.0.2.1:5413", "[2001:db8::1]:80"]
)
def test_hosts_that_no_page_can_claim_pass(plain, host):
    assert chat(plain, {"Host": host})[0].status == 200


@pytest.mark.parametrize("name", ["box.example", "localhost.example", "127.0.0.1.example", "box"])
def test_another_host_is_refused_with_the_flag_that_allows_it(plain, name):
    response, error = chat(plain, {"Host": f"{name}:5413", "Origin": f"http://{name}:5413"})
    assert (response.status, error["code"]) == (403, "forbidden")
    assert f"--allow-host {name}" in error["message"]
    assert send(plain, "GET", "/health", headers={"Host": name})[0] == 403


def test_a_listed_host_passes_and_so_does_its_own_page(guarded):
    headers = SIGNED | {"Host": "Box.example:81"}
    assert chat(guarded.url, headers)[0].status == 200
    assert chat(guarded.url, headers | {"Origin": "http://box.example:81"})[0].status == 200
    assert chat(guarded.url, headers | {"Origin": "http://box.example:82"})[0].status == 403


@pytest.mark.parametrize("origin", ["http://localhost:3000", "http://127.0.0.1", "http://[::1]:9"])
def test_pages_of_this_machine_pass_but_get_no_cors(plain, origin):
    response, _ = chat(plain, {"Origin": origin})
    assert response.status == 200
    assert not any(name.startswith("Access-Control") for name in response.headers)
    assert fetch(plain, "OPTIONS", CHAT, headers={"Origin": origin})[0].status == 405


@pytest.mark.parametrize("origin", [PAGE, "null", "http://192.0.2.1", "http://localhost.example"])
def test_another_origin_is_refused_with_the_flag_that_allows_it(plain, origin):
    response, error = chat(plain, {"Origin": origin, "Content-Type": "text/plain"})
    assert response.status == 403
    assert f"--cors {origin}" in error["message"]


def test_a_preflight_needs_no_key(guarded):
    asking = {"Origin": PAGE, "Access-Control-Request-Headers": "x-stainless-os"}
    response, body = fetch(guarded.url, "OPTIONS", "/anything", headers=asking)
    assert (response.status, body) == (204, b"")
    assert response.headers["Access-Control-Allow-Methods"] == "GET, POST, OPTIONS"
    assert response.headers["Access-Control-Allow-Headers"] == (
        "Content-Type, Authorization, X-SwiftLM-Prefill-Progress, x-stainless-os"
    )
    response, _ = fetch(guarded.url, "OPTIONS", CHAT, headers={"Origin": f"{PAGE}0"})
    assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (403, None)


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (QUICK, SIGNED, 200),
        (QUICK | {"stream": True}, SIGNED, 200),
        ({}, SIGNED, 400),
        ({}, {}, 401),
    ],
)
def test_a_listed_page_can_read_every_answer(guarded, body, headers, status):
    response, _ = fetch(guarded.url, "POST", CHAT, body, headers | {"Origin": PAGE})
    assert (response.status, response.headers["Vary"]) == (status, "Origin")
    assert response.headers["Access-Control-Allow-Origin"] == PAGE


def test_a_star_lets_in_every_page_and_host(apus, byte_model):
    with serve(apus, byte_model, *FLAGS, "--cors", "*") as url:
        response, _ = chat(url, {"Host": "box.example", "Origin": PAGE})
        assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (200, "*")
    with serve(apus, byte_model, *FLAGS, "--allow-host", "*") as url:
        assert chat(url, {"Host": "box.example"})[0].status == 200
        assert chat(url, {"Host": "box.example", "Origin": PAGE})[0].status == 403


@pytest.mark.parametrize(
    ("flag", "value"),
    [("--cors", "chat.example"), ("--cors", f"{PAGE}/"), ("--allow-host", "box.example:80")],
)
def test_an_entry_that_could_never_match_is_refused(apus, byte_model, flag, value):
    assert_refused(attempt(apus, "--model", byte_model, "--port", 0, flag, value), flag, value)


def test_prompts_stay_out_of_the_log_unless_asked_for(apus, byte_model, tmp_path):
    template = tmp_path / "quoting.jinja"
    template.write_text(
        "{{ raise_exception(messages[0].content) if refuse else messages[0].content }}"
    )
    body = {"messages": [{"role": "user", "content": "a\nsecret"}], "logit_bias": {ord("q"): 100}}

    def log_with(*flags):
        flags = (*FLAGS, "--chat-template-file", template, "--max-tokens", 4, *flags)
        with start_server(apus, byte_model, *flags) as server:
            post(server.url, CHAT, body)
            fetch(server.url, "POST", CHAT, body | {"stream": True})
            error = refusal(server.url, CHAT, body | {"chat_template_kwargs": {"refuse": True}})
            assert "secret" in error["message"]
            server.wait_for_log(r"(?s)s: done.*s: done")
            return server.log()

    quiet = log_with()
    assert "secret" not in quiet and "qqqq" not in quiet
    asked = log_with("--log-prompts")
    assert asked.count(': "a\\nsecret"\n') == asked.count(': "qqqq"\n') == 2
    no_echo = log_with("--log-prompts", "--no-token-echo")
    assert "secret" in no_echo and "qqqq" not in no_echo
