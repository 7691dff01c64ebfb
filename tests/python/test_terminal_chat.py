"""`apus run` as a chat, through a pseudo-terminal, and as the client of a server."""

import json
import os
import random
import re
import signal
import termios
from contextlib import contextmanager

import pytest
from commands import assert_refused, attempt, succeed
from mock_openai import END, HOLD, delta, event
from pseudo_terminal import PROMPT, on_terminal
from scripted import scripted_server
from serving import PATIENCE, serve
from wire import post

CTRL_A, CTRL_C, CTRL_D, CTRL_R, CTRL_W = "\x01", "\x03", "\x04", "\x12", "\x17"
UP, LEFT, ALT_ENTER, BACKSPACE = "\x1b[A", "\x1b[D", "\x1b\r", "\x7f"
SAVED = {"format": "apus-conversation", "version": 1}


def paste(text):
    return f"\x1b[200~{text}\x1b[201~"


@pytest.fixture
def start(apus, tmp_path):
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    return lambda *flags, **more: on_terminal([apus, "run", *flags], environment | more)


@pytest.fixture
def chat(start):
    @contextmanager
    def open_chat(*flags, **variables):
        with start(*flags, **variables) as terminal:
            terminal.expect(PROMPT)
            yield terminal
            terminal.type(CTRL_D)
            assert terminal.wait() == 0

    return open_chat


def test_a_chat_keeps_its_turns_and_obeys_commands(chat, mock):
    with chat("--url", mock.url, "--system", "Be brief") as terminal:
        assert "OK." in terminal.enter("one")
        terminal.enter("two")
        turns = [("user", "one"), ("assistant", "OK."), ("user", "two")]
        assert mock.messages == [("system", "Be brief"), *turns]
        terminal.enter("/system Be kind")
        assert "Be kind\r\n" in terminal.enter("/system")
        terminal.enter("/clear")
        terminal.enter("/usr/bin/cc is missing")
        assert mock.messages == [("system", "Be kind"), ("user", "/usr/bin/cc is missing")]
        terminal.enter("/system -")
        terminal.enter("three")
        assert [role for role, _ in mock.messages] == ["user", "assistant", "user"]
        assert {"/clear", "/system", "/save", "/load"} <= set(terminal.enter("/help").split())
        assert "did you mean /clear?" in terminal.enter("/claer")
        assert "/save needs a FILE" in terminal.enter("/save")
        assert len(mock.bodies) == 4


LONG = "".join(f"line {number} é\n" for number in range(5000))
INPUTS = [
    (f"wrld{LEFT * 3}o{CTRL_A}hello ", "hello world"),
    (f"naïve 燕🐦{BACKSPACE}! two{CTRL_W}one", "naïve 燕! one"),
    ("one\\\rtwo", "one\ntwo"),
    (f"one{ALT_ENTER}two", "one\ntwo"),
    ('"""\rone\r\r/clear\r"""', "one\n\n/clear"),
    ('"""one"""', "one"),
    (f"see {paste('a' + chr(13) + chr(9) + 'b')}!", "see a\n\tb!"),
    (paste("a\r\n\r\nb\n\nc"), "a\n\nb\n\nc"),
    (paste("\x1b[A\x1b[20x"), "\x1b[A\x1b[20x"),
    (f"{paste(LONG)}and {paste('x' * 9000)}", f"{LONG}and {'x' * 9000}"),
]


def test_editing_and_several_lines(chat, mock):
    with chat("--url", mock.url, LANG="C") as terminal:
        for count, (keys, message) in enumerate(INPUTS, 1):
            terminal.type(keys + "\r")
            terminal.expect(rb"OK\.\r\n\r\n" + PROMPT)
            assert (len(mock.bodies), mock.messages[-1]) == (count, ("user", message))
        assert ">>> [paste 1: 5000 lines]and [paste 2: 1 line]" in terminal.screen()


def test_history_outlives_the_chat_unless_it_is_refused(chat, mock, tmp_path):
    history = tmp_path / ".local/state/apus/history"
    with chat("--url", mock.url, "--no-history") as terminal:
        terminal.enter("secret")
        terminal.enter(UP)
        assert mock.messages[-1] == ("user", "secret") and not history.exists()
    with chat("--url", mock.url) as terminal:
        terminal.enter("première\\\rligne")
        terminal.enter("second")
    assert history.stat().st_mode & 0o077 == 0
    with chat("--url", mock.url) as terminal:
        terminal.enter(UP * 2)
        assert mock.messages[-1] == ("user", "première\nligne")
        terminal.enter(f"{CTRL_R}sec")
        assert mock.messages[-1] == ("user", "second")


def test_two_chats_at_once_both_leave_their_history(chat, mock):
    with chat("--url", mock.url) as first, chat("--url", mock.url) as second:
        first.enter("one")
        second.enter("two")
        first.enter("three")
    with chat("--url", mock.url) as terminal:
        terminal.enter(UP * 2)
        assert mock.messages == [("user", "two")]


def test_a_reply_that_breaks_off_is_kept(chat, mock):
    mock.streams = [[delta(content="Half")]]
    with chat("--url", mock.url) as terminal:
        assert "before the reply was finished" in terminal.enter("one")
        terminal.enter("go on")
    assert mock.messages == [("user", "one"), ("assistant", "Half"), ("user", "go on")]


def test_ctrl_c_stops_the_reply_or_the_line_and_not_the_program(chat, mock):
    mock.streams = [[delta(content="Once upon"), HOLD]]
    with chat("--url", mock.url) as terminal:
        terminal.type("a story\r")
        terminal.expect(b"Once upon")
        terminal.type(CTRL_C)
        assert b"stopped" in terminal.expect(PROMPT)
        assert mock.hung_up.wait(PATIENCE)
        terminal.type("never\\\rmind")
        terminal.expect(b"mind")
        terminal.type(CTRL_C)
        terminal.expect(PROMPT)
        terminal.enter("go on")
        assert mock.messages == [("user", "a story"), ("assistant", "Once upon"), ("user", "go on")]


def test_a_signal_that_ends_the_chat_gives_the_terminal_back(start, mock):
    with start("--url", mock.url) as terminal:
        terminal.expect(PROMPT)
        terminal.type("half")
        terminal.expect(b"half")
        assert not termios.tcgetattr(terminal.master)[3] & termios.ECHO
        terminal.process.terminate()
        assert terminal.wait() == -signal.SIGTERM
        assert termios.tcgetattr(terminal.master)[3] & termios.ECHO
        assert terminal.output.endswith(b"\x1b[?2004l")


def test_a_long_prefill_shows_the_servers_progress_memory_and_swap(chat, mock):
    mock.routes["/health"] = {"memory": {"resident_mb": 900, "limit_mb": 3072, "swap_used_mb": 7}}
    progress = event({"n_past": 1024, "n_prompt_tokens": 2048, "choices": []})
    mock.streams = [[b"event: prefill_progress\n" + progress, HOLD]]
    with chat("--url", mock.url) as terminal:
        terminal.type("long\r")
        terminal.expect(rb"\[#{5}\.{5}\] 1024/2048 tokens, \d+ s, memory 900/3072 MiB, swap 7 MiB")
        terminal.type(CTRL_C)
        terminal.expect(PROMPT)
        assert not any("tokens" in line for line in terminal.screen())
        terminal.enter("short")
        assert mock.messages == [("user", "short")]


def test_a_local_chat_says_what_the_server_would(chat, apus, byte_model, tmp_path):
    flags = ["--seed", 3, "--max-tokens", 12, "--threads", 1]
    with chat("--model", byte_model, *flags) as terminal:
        terminal.type(paste("x" * 130_000) + "\r")
        terminal.expect(rb"\d+/130\d{3} tokens, \d+ s, memory \d+/\d+ MiB, swap \d+ MiB")
        terminal.type(CTRL_C)
        assert b"stopped" in terminal.expect(PROMPT)
        assert "prompt is too long" in terminal.enter(paste("x" * 140_000))
        terminal.enter("one")
        assert "cut short by the token limit" in terminal.enter("two")
        terminal.enter("/save ~/chat.json")
    *messages, last = json.loads((tmp_path / "chat.json").read_text())["messages"]
    with serve(apus, byte_model, *flags) as url:
        reply = post(url, "/v1/chat/completions", {"messages": messages})
    assert len(messages) == 3 and last["content"] == reply["choices"][0]["message"]["content"]


def test_thinking_is_dim_and_a_key_is_sent(chat, apus, build, byte_model):
    with scripted_server(build, byte_model, "xml", "--api-key", "sesame", "--thinking") as server:
        server.default = server.syntax.reply("Four.", reasoning="Let me count.")
        flags = ["--url", f"{server.url}/v1/", "--api-key", "sesame"]
        with chat(*flags) as terminal:
            shown = terminal.enter("2 + 2?")
        dim = "".join(re.findall(r"\x1b\[2m(.*?)\x1b\[22m", shown, re.DOTALL))
        assert "Let me count." in dim and "Four." not in dim and "Four." in shown
        with chat(*flags, NO_COLOR="1") as terminal:
            assert "\x1b[2m" not in terminal.enter("2 + 2?")
        piped = attempt(apus, "run", *flags, input="What is\n2 + 2?\n")
        assert piped.stdout == "Four.\n" and "\x1b" not in piped.stderr
        assert "What is\n2 + 2?<|im_end|>" in server.prompts[-1]
        assert_refused(attempt(apus, "run", "--url", server.url, "hi"), "401", "--api-key")
        assert_refused(attempt(apus, "run", *flags[:3], "wrong", "--model", "m", "hi"), "401")
    assert_refused(attempt(apus, "run", *flags, "hi"), "cannot reach", server.url)


def test_flags_mean_the_same_to_a_server(apus, byte_model):
    flags = ["--max-tokens", 20, "--seed", 2**64 - 1, "--temp", 0.9, "--top-k", 50, "--stop", "e"]
    with serve(apus, byte_model) as url:
        for more in (["--system", "Be brief", "--repeat-penalty", 1.3], ["--raw"]):
            here = succeed(apus, "run", "--model", byte_model, *flags, *more, "hi").stdout
            assert here and here == succeed(apus, "run", "--url", url, *flags, *more, "hi").stdout


def test_no_text_from_outside_drives_the_terminal(chat, start, apus, mock):
    hostile = "".join(map(chr, [*range(1, 32), *range(127, 160)])) + "\x1b]0;title\x07\x1b[2J\0."
    mock.routes["/v1/models"] = {"data": [{"id": hostile}]}
    reply = [delta(reasoning_content=hostile), *(delta(content=part) for part in hostile), END]
    failure = [event({"error": {"message": hostile}})]
    mock.streams = [reply, failure, failure, reply]
    with chat("--url", mock.url) as terminal:
        for keys in ("speak", "/save ~/saved", "/load ~/saved", "fail"):
            terminal.type(keys + "\r")
            terminal.expect(PROMPT)
    with start("--url", mock.url, "fail") as once:
        assert once.wait() == 1
    ours = r"\x1b\[(2m|22m|\?2004[hl])|\r\n|\t"
    shown = re.sub(ours, "", (terminal.output + once.output).decode())
    assert not re.search(r"[\x00-\x1f\x7f-\x9f]", shown) and shown.count("␛[2J") == 4
    assert (
        succeed(apus, "run", "--url", mock.url, "hi").stdout == hostile.replace("\r", "\n") + "\n"
    )


def test_a_saved_conversation_goes_on(chat, mock, tmp_path):
    path = tmp_path / "my chat.json"
    mock.streams = [[delta(reasoning="Hm."), delta(content="Hello."), END]]
    with chat("--url", mock.url, "--system", "Be brief") as terminal:
        terminal.enter(f"/save {path}")
        with path.open() as earlier:
            terminal.enter("Hi")
            assert "Saved 3 messages" in terminal.enter(f"/save {path}")
            assert len(json.load(earlier)["messages"]) == 1  # Replaced, and not written over.
    messages = [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Hello.", "reasoning_content": "Hm."},
    ]
    assert json.loads(path.read_text()) == SAVED | {"model": "mock", "messages": messages}
    with chat("--url", mock.url) as terminal:
        assert "Hello." in terminal.enter("/load ~/my chat.json")
        terminal.enter("More")
    assert mock.bodies[-1]["messages"] == [*messages, {"role": "user", "content": "More"}]


def test_saving_again_keeps_a_file_private_and_a_link_a_link(chat, mock, tmp_path):
    path, link = tmp_path / "private", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    with chat("--url", mock.url, "--system", "Be brief") as terminal:
        terminal.enter("/save ~/link")
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert json.loads(path.read_text())["messages"] == [{"role": "system", "content": "Be brief"}]


def test_a_damaged_conversation_is_named_and_loses_nothing(chat, mock, tmp_path):
    good = {"role": "user", "content": "lost"}
    whole = json.dumps(SAVED | {"messages": [good]})
    cases = [(whole[:length], "is damaged") for length in range(0, len(whole), 7)] + [
        (json.dumps(contents), words)
        for contents, words in [
            ([good], "is not a saved conversation"),
            (SAVED | {"version": 2}, "has format version 2, and this Apus reads version 1"),
            (SAVED | {"version": None}, "has no version"),
            (SAVED, "messages must be an array"),
            (SAVED | {"messages": [good, {"role": "cat"}]}, "message 2: role must be"),
            (SAVED | {"messages": [good | {"content": 1}]}, "message 1: content must be a string"),
            ({"my": "notes"}, "is not a saved conversation"),
        ]
    ]
    path = tmp_path / "file"
    with chat("--url", mock.url) as terminal:
        terminal.enter("kept")
        for contents, words in cases:
            path.write_text(contents)
            assert re.search(f"error: {path} .*{words}", terminal.enter("/load ~/file"))
        assert "nothing is overwritten" in terminal.enter("/save ~/file")
        assert "No such file" in terminal.enter("/load ~/absent")
        assert "cannot write" in terminal.enter("/save ~/absent/file")
        terminal.enter("still")
    assert path.read_text() == cases[-1][0]
    assert mock.messages == [("user", "kept"), ("assistant", "OK."), ("user", "still")]


@pytest.mark.parametrize("seed", range(6))
def test_a_stream_may_be_cut_anywhere_and_use_any_line_end(apus, mock, seed):
    chance = random.Random(seed)
    words = ["".join(chance.choices("ab é燕🐦:", k=chance.randrange(9))) for _ in range(60)]
    events = [delta(content=word).replace(b' [{"', b'\ndata:[{"') for word in words]
    stream = b": hello\n\nid: 1\n".join([*events, END if seed % 2 else delta("stop")])
    stream = stream.replace(b"\n", [b"\n", b"\r\n", b"\r"][seed % 3])
    cuts = [0, *sorted(chance.sample(range(len(stream)), 400)), len(stream)]
    mock.streams = [[stream[start:end] for start, end in zip(cuts, cuts[1:], strict=False)]]
    assert succeed(apus, "run", "--url", mock.url, "hi").stdout == "".join(words) + "\n"


def test_a_broken_server_gets_a_clear_error(apus, mock):
    for stream, words in [
        ([delta(content="Half")], "ended the stream before the reply was finished"),
        ([b"<html>"], "did not answer with a stream of events"),
        ([b"data: {\n\n"], "sent an event that is not JSON"),
        ([event({"error": "out of cheese"})], "failed: out of cheese"),
    ]:
        mock.streams = [stream]
        result = attempt(apus, "run", "--url", mock.url, "hi")
        assert result.returncode == 1 and f"apus: {mock.url} {words}" in result.stderr
    mock.routes["/v1/models"] = {"data": [{"id": "a/b"}, {"id": "c/d"}]}
    assert_refused(attempt(apus, "run", "--url", mock.url, "hi"), "--model", "a/b, c/d")
    succeed(apus, "run", "--url", mock.url, "--model", "c/d", "hi")
    assert mock.bodies[-1]["model"] == "c/d"
