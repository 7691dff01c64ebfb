"""Images and audio in requests: dialects, templates, unusable files, fetching and `apus run`."""

import base64
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import jinja2
import multimodal_cases
import pytest
from conftest import outside_folder
from dialects import MESSAGES, RESPONSES
from media_files import encode, picture, raw_png, sound
from serving import PATIENCE, serve
from wire import post, refusal, send

CHAT = "/v1/chat/completions"
SQUARE, WIDE = encode(picture(60, 60), "PNG"), encode(picture(200, 50), "JPEG")
# By the reference's rule, with 70 tokens to fill: 8 by 8, and 16 by 4.
SQUARE_TOKENS = WIDE_TOKENS = 64
CUT = SQUARE[: len(SQUARE) // 2]
CLIP, CLIP_TOKENS = sound(44100, 1, 2, "FLAC"), 25
GREEDY = {"max_tokens": 6, "temperature": 0}
CALLS = [
    {"id": id, "type": "function", "function": {"name": "look", "arguments": "{}"}} for id in "ab"
]


def b64(file):
    return base64.b64encode(file).decode()


def data_url(file):
    return f"data:image/png;base64,{b64(file)}"


def text(words):
    return {"type": "text", "text": words}


def image(source):
    url = source if isinstance(source, str) else data_url(source)
    return {"type": "image_url", "image_url": {"url": url}}


def audio(file):
    return {"type": "input_audio", "input_audio": {"data": b64(file), "format": "wav"}}


def block(file):
    return {"type": "image", "source": {"type": "base64", "media_type": "", "data": b64(file)}}


def item(file):
    return {"type": "input_image", "image_url": data_url(file)}


def user(*parts):
    return {"role": "user", "content": list(parts)}


def with_results(*results):
    answers = [{"role": "tool", "tool_call_id": id, "content": parts} for id, parts in results]
    return [user(text("Go")), {"role": "assistant", "tool_calls": CALLS}, *answers]


def prompt_of(url, *messages):
    return post(url, "/apply-template", {"messages": list(messages)})["prompt"]


def chat(url, *messages):
    """The prompt's length, and the logprobs that follow it."""
    answer = post(url, CHAT, {"messages": list(messages), "logprobs": True} | GREEDY)
    return answer["usage"]["prompt_tokens"], answer["choices"][0]["logprobs"]


class Host(ThreadingHTTPServer):
    """A web server on the loopback that remembers what it was asked for."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), HostHandler)
        self.name = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.name}"
        self.paths = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()


class HostHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.paths.append(self.path)
        route, _, target = self.path.partition("?")
        self.send_response({"/to": 302, "/loop": 302, "/gone": 404}.get(route, 200))
        if route in ("/to", "/loop"):
            self.send_header("Location", target or "/loop")
        if route == "/announced":
            self.send_header("Content-Length", str(1 << 30))
        self.end_headers()
        try:
            while route == "/endless":
                self.wfile.write(bytes(1 << 20))
            if route == "/silent":
                self.rfile.read(1)
            self.wfile.write(SQUARE.ljust(64 << 20) if route == "/largest" else SQUARE)
        except OSError:
            pass


@pytest.fixture(scope="module")
def hosts():
    with Host() as listed, Host() as unlisted:
        yield listed, unlisted
        listed.shutdown()
        unlisted.shutdown()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    case = multimodal_cases.BY_NAME["gemma-e2b"]
    return multimodal_cases.write(case, tmp_path_factory.mktemp("media") / "model")


@pytest.fixture(scope="module")
def url(apus, model, hosts):
    with serve(apus, model, "--threads", 1, "--media-host", hosts[0].name) as url:
        yield url


def test_the_dialects_agree_and_count_the_tokens(url):
    messages = [user(text("Compare"), block(SQUARE), block(WIDE), text("please"))]
    items = [user(text("Compare"), item(SQUARE), item(WIDE), text("please"))]
    parts = [user(text("Compare"), image(SQUARE), image(WIDE), text("please"))]
    assert "\nCompare<|image|><|image|>please<turn|>" in prompt_of(url, *parts)
    count = chat(url, user(text("Compareplease")))[0] + SQUARE_TOKENS + WIDE_TOKENS + 4
    answer = post(url, CHAT, {"messages": parts} | GREEDY)
    assert answer["usage"]["prompt_tokens"] == count
    assert post(url, f"{MESSAGES}/count_tokens", {"messages": messages})["input_tokens"] == count
    assert post(url, f"{RESPONSES}/input_tokens", {"input": items})["input_tokens"] == count
    # The cache knows images by their content, so a hit shows that the prompts are the same.
    usage = post(url, MESSAGES, {"messages": messages} | GREEDY)["usage"]
    assert usage["cache_read_input_tokens"] > count - 16
    usage = post(url, RESPONSES, {"input": items, "max_output_tokens": 2})["usage"]
    assert usage["input_tokens_details"]["cached_tokens"] > count - 16


def test_audio_comes_as_data_or_as_a_url(url):
    count, logprobs = chat(url, user(text("Hear"), audio(CLIP)))
    assert count == chat(url, user(text("Hear")))[0] + CLIP_TOKENS + 2
    as_url = {"type": "audio_url", "audio_url": {"url": f"data:audio/flac;base64,{b64(CLIP)}"}}
    assert chat(url, user(text("Hear"), as_url)) == (count, logprobs)
    body = {"input": [user(text("Hear"), audio(CLIP))]}
    assert post(url, f"{RESPONSES}/input_tokens", body)["input_tokens"] == count


def test_every_spelling_of_base64_is_the_same_image(url):
    expected = chat(url, user(image(SQUARE)))
    wrapped = "data:;base64," + base64.encodebytes(SQUARE).decode()
    bare = base64.urlsafe_b64encode(SQUARE).decode().rstrip("=")
    for part in [image(wrapped), image(bare), {"type": "image_url", "image_url": data_url(SQUARE)}]:
        assert chat(url, user(part)) == expected


def test_a_typed_placeholder_stays_text(url):
    typed = "<|image|><|audio|>\xff0\xff"
    plain = chat(url, user(text("x"), image(SQUARE)))[0]
    assert chat(url, user(text("x" + typed), image(SQUARE)))[0] == plain + len(typed.encode())


def test_images_move_with_results_that_are_put_in_order(url):
    first, second = ("a", [text("One"), image(SQUARE)]), ("b", [image(WIDE)])
    expected = chat(url, *with_results(first, second))
    assert chat(url, *with_results(second, first)) == expected
    swapped = chat(url, *with_results(("a", [text("One"), image(WIDE)]), ("b", [image(SQUARE)])))
    assert swapped[0] == expected[0] and swapped[1] != expected[1]


def test_results_hold_images_in_the_other_dialects(url):
    def counts(blocks, items):
        use = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "a", "content": blocks}
        messages = [user(text("Go")), {"role": "assistant", "content": [use]}, user(result)]
        call = {"type": "function_call", "call_id": "a", "name": "look", "arguments": "{}"}
        output = {"type": "function_call_output", "call_id": "a", "output": items}
        return [
            post(url, f"{MESSAGES}/count_tokens", {"messages": messages})["input_tokens"],
            post(url, f"{RESPONSES}/input_tokens", {"input": [call, output]})["input_tokens"],
        ]

    one = counts([block(SQUARE)], [item(SQUARE)])
    two = counts([block(SQUARE), block(WIDE)], [item(SQUARE), item(WIDE)])
    assert two == [count + WIDE_TOKENS + 2 for count in one]


@pytest.mark.parametrize("shows_results", [True, False])
def test_images_follow_results_where_a_template_would_lose_them(
    apus, model, tmp_path, shows_results
):
    source = (Path(__file__).parent / "chat_templates" / "gemma.jinja").read_text()
    parts = (
        "{% macro show(content) %}{% if content is string %}{{ content }}{% else %}"
        "{% for part in content %}{{ part.text or '<|image|>' }}{% endfor %}"
        "{% endif %}{% endmacro %}"
    )
    source = source.replace("message.content ~ '<turn|>", "show(message.content) ~ '<turn|>")
    if shows_results:
        source = source.replace("'value': message.content", "'value': show(message.content)")
    (tmp_path / "template").write_text(parts + source)
    messages = with_results(("a", [text("One"), image(SQUARE)]), ("b", [image(WIDE)]))
    with serve(apus, model, "--chat-template-file", tmp_path / "template") as url:
        prompt = prompt_of(url, *messages)
        assert chat(url, *messages)[0] > SQUARE_TOKENS + WIDE_TOKENS
    assert prompt.count("<|image|>") == 2
    assert ("One<|image|>" in prompt) == shows_results
    assert ("One\n[image in the next message]" in prompt) != shows_results
    assert ("<|turn>user\n<|image|><|image|><turn|>" in prompt) != shows_results


def test_published_templates_get_the_parts_that_transformers_gives(apus, model, pytestconfig):
    folder = outside_folder(pytestconfig, "templates")
    paths = [path for path in folder.glob("*.jinja") if "'image'" in path.read_text()]
    assert paths
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True)
    given = [user(text("A "), {"type": "image"}, {"type": "image"}, text("\nB"))]
    results = with_results(("a", [text("One"), image(SQUARE)]), ("b", [image(WIDE)]))
    for path in paths:
        template = environment.from_string(path.read_text())
        expected = template.render(messages=given, add_generation_prompt=True)
        mark = "<|image|>" if "<|image|>" in expected else "<|image_pad|>"
        with serve(apus, model, "--chat-template-file", path) as url:
            assert (
                prompt_of(url, user(text("A "), image(SQUARE), image(WIDE), text("\nB")))
                == expected
            )
            assert prompt_of(url, *results).count(mark) == 2, path


def test_a_template_without_placeholders_is_an_error(apus, model, tmp_path):
    (tmp_path / "template").write_text("{{ messages | length }} messages")
    with serve(apus, model, "--chat-template-file", tmp_path / "template") as url:
        error = refusal(url, CHAT, {"messages": [user(image(SQUARE))]})
    assert "wrote no placeholder for an image" in error["message"]


UNUSABLE = {
    "the PNG file is damaged: it ends early": image(CUT),
    "the file is GIF, not JPEG, PNG or WebP": image(encode(picture(), "GIF")),
    "the image has 20000x20000 pixels, and the limits": image(raw_png(20000, 20000, 8, 2, [])),
    "the data is not base64, at byte 2": image("data:image/png;base64,ab*d"),
    "a data URL must read": image("data:image/png,abc"),
    "a URL must be one of data, http or https": image("blob:1234"),
    "it has neither data nor a URL": {"type": "image_url", "image_url": {}},
    "the clip lasts 31.00 seconds, and the limit is 30": audio(sound(1000, 31)),
    "the file is PNG, not WAV": audio(SQUARE),
}


def test_an_unusable_file_fails_only_as_the_newest(url):
    for cause, part in UNUSABLE.items():
        message = user(text("See"), part, image(SQUARE))
        error = refusal(url, CHAT, {"messages": [user(text("Hi")), message], "stream": True})
        assert error["param"] == "messages[1].content[1]"
        assert error["message"].startswith(f"messages[1].content[1]: {cause}")
        prompt = prompt_of(url, message, user(text("Again")))
        assert f" left out: {cause}" in prompt and prompt.count("<|image|>") == 1


def test_a_note_is_like_typed_text(url):
    note = text("[image left out: the PNG file is damaged: it ends early]")
    later = [{"role": "assistant", "content": "Yes"}, user(image(WIDE))]
    assert chat(url, user(text("See"), image(CUT)), *later) == chat(
        url, user(text("See"), note), *later
    )


def test_the_other_dialects_name_the_part_and_recover(url):
    """A client that was refused sends the same history again, with one more message."""
    result = {"type": "tool_result", "tool_use_id": "a", "content": [block(CUT)]}
    for path, key, message, name in [
        (MESSAGES, "messages", user(result), "messages[0].content[0].content[0]"),
        (RESPONSES, "input", user(item(CUT)), "input[0].content[0]"),
    ]:
        limits = {"max_tokens": 1, "max_output_tokens": 1}
        status, answer = send(url, "POST", path, {key: [message]} | limits)
        assert status == 400
        assert answer["error"]["message"].startswith(f"{name}: the PNG file is damaged")
        post(url, path, {key: [message, user(text("Well?"))]} | limits)


def test_only_users_and_tools_show_files(url):
    system = {"role": "system", "content": [image(SQUARE)]}
    assert "[image left out: only a user's" in prompt_of(url, system, user(text("Hi")))


def test_the_count_has_a_limit_and_so_has_the_context(url):
    part = image(encode(picture(1, 1), "PNG"))
    error = refusal(url, CHAT, {"messages": [user(*[part] * 1001)]})
    assert error["message"].startswith("messages[0].content[1000] passes the limit of 1000")
    error = refusal(url, CHAT, {"messages": [user(*[part] * 1000)]})
    assert error["code"] == "context_length_exceeded"


def test_a_model_without_towers(apus, model):
    with serve(apus, model, "--no-vision") as url:
        error = refusal(url, CHAT, {"messages": [user(image(SQUARE))]})
        assert error["message"] == (
            "messages[0].content[0]: this model takes no images: the vision tower is turned off"
        )
        prompt = prompt_of(url, user(image(SQUARE), audio(CLIP)), user(text("Hi")))
        assert prompt.count("left out: this model reads only text]") == 2
        post(url, MESSAGES, {"messages": [user(block(SQUARE))], "max_tokens": 1})
        post(url, RESPONSES, {"input": [user(item(SQUARE))], "max_output_tokens": 1})


def cause_of(url, address):
    return refusal(url, CHAT, {"messages": [user(image(address))]})["message"]


def test_nothing_is_fetched_by_default(apus, model, hosts):
    with serve(apus, model) as url:
        assert "--media-host" in cause_of(url, f"{hosts[1].url}/a.png")
        assert "left out" in prompt_of(url, user(image(f"{hosts[1].url}/a.png")), user(text("Hi")))
    assert hosts[1].paths == []


def test_only_a_listed_host_is_fetched_from(url, hosts):
    listed, unlisted = hosts
    expected = chat(url, user(image(SQUARE)))
    assert chat(url, user(image(f"{listed.url}/a.png"))) == expected
    assert chat(url, user(image(f"{listed.url}/to?/a.png"))) == expected
    by_url = {"type": "image", "source": {"type": "url", "url": f"{listed.url}/a.png"}}
    counted = post(url, f"{MESSAGES}/count_tokens", {"messages": [user(by_url)]})
    assert counted["input_tokens"] == expected[0]
    for address in [
        f"{unlisted.url}/a.png",
        f"{listed.url}/to?{unlisted.url}/a.png",
        f"http://{listed.name}@{unlisted.name}/a.png",
    ]:
        assert f"does not fetch from {unlisted.name};" in cause_of(url, address)
    assert unlisted.paths == []


def test_local_files_are_never_read(url, hosts, tmp_path):
    (tmp_path / "a.png").write_bytes(SQUARE)
    address = (tmp_path / "a.png").as_uri()
    assert "must be one of data, http or https" in cause_of(url, address)
    assert "must be one of data, http or https" in cause_of(url, f"{hosts[0].url}/to?{address}")


def test_a_fetch_has_limits(apus, model, url, hosts):
    listed = hosts[0]
    expected = chat(url, user(image(SQUARE)))
    assert chat(url, user(image(listed.url + "/to?" * 4 + "/largest"))) == expected
    assert "status 404" in cause_of(url, f"{listed.url}/gone")
    assert "redirects more than 4 times" in cause_of(url, f"{listed.url}/loop")
    assert listed.paths.count("/loop") == 5
    for route in ("announced", "endless"):
        assert "larger than the limit of 64 MiB" in cause_of(url, f"{listed.url}/{route}")
    with serve(apus, model, "--media-host", listed.name, "--media-timeout", 0.1) as hurried:
        assert "longer than --media-timeout" in cause_of(hurried, f"{listed.url}/silent")


def run(apus, *words):
    return subprocess.run(
        [apus, *map(str, words)], input="", capture_output=True, text=True, timeout=PATIENCE
    )


@pytest.mark.parametrize("entry", ["*", "http://name.test", "name.test/a", "name.test:443"])
def test_a_host_that_could_never_match_is_refused(apus, model, entry):
    done = run(apus, "serve", "--model", model, "--port", 0, "--media-host", entry)
    assert done.returncode != 0 and "--media-host takes a host" in done.stderr


def test_run_answers_as_the_server_does(apus, model, url, tmp_path):
    for name, file in {"a.jpg": WIDE, "b.flac": CLIP, "cut.png": CUT}.items():
        (tmp_path / name).write_bytes(file)
    files = ("--audio", tmp_path / "b.flac", "--image", tmp_path / "a.jpg")
    message = user(audio(CLIP), image(WIDE), text("What?"))
    answer = post(url, CHAT, {"messages": [message]} | GREEDY)
    for place in [("--model", model), ("--url", url)]:
        done = run(apus, "run", *place, *files, "--max-tokens", 6, "--temp", 0, "What?")
        assert done.returncode == 0, done.stderr
        assert done.stdout.strip() == answer["choices"][0]["message"]["content"].strip()
        assert str(answer["usage"]["prompt_tokens"]) in done.stderr
    for flags, cause in [
        (("--image", tmp_path / "cut.png"), "cut.png: the PNG file is damaged"),
        (("--image", tmp_path / "absent.png"), "absent.png"),
        ((*files, "--raw"), "--raw takes only text"),
    ]:
        done = run(apus, "run", "--model", model, *flags)
        assert done.returncode != 0 and cause in done.stderr
