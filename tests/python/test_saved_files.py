"""Every text that a person supplies, however it was saved: the same result, or the cause."""

import json
import os
import shutil

import pytest
from commands import assert_refused, attempt, succeed
from mock_openai import END, delta
from pseudo_terminal import PROMPT, on_terminal
from saved_forms import unended_forms, unusable_forms, usable_forms
from serving import TINY_CONFIG, serve
from wire import HELLO, post, refusal, send

TEXT = "Résumé 🐦\n\n  of two\rlines\n"
TEMPLATE = "{% for m in messages %}\né{{ m.content }}\n{{ 'a\nb' }}{% endfor %}.\n"
RUN = ("--max-tokens", 12, "--threads", 1, "--ctx-size", 256, "--seed", 1)


def all_forms(text):
    return usable_forms(text) + unended_forms(text)


def as_json(value):
    return json.dumps(value, indent=1, ensure_ascii=False) + "\n"


@pytest.fixture
def pipe(apus, tmp_path):
    def run(contents, *words):
        (tmp_path / "input").write_bytes(contents)
        with open(tmp_path / "input") as file:
            return attempt(apus, *words, stdin=file)

    return run


def test_a_piped_prompt(pipe, mock):
    for contents in all_forms(TEXT):
        mock.streams = [[delta(content="Yes."), END]]
        assert pipe(contents, "run", "--url", mock.url).stdout == "Yes.\n"
        assert mock.bodies[-1]["messages"] == [{"role": "user", "content": TEXT[:-1]}]
    for contents, cause in unusable_forms(TEXT):
        assert_refused(pipe(contents, "run", "--url", mock.url), "standard input", cause)


def test_a_prompt_and_a_system_prompt_from_a_shells_substitution(apus, mock):
    for contents in all_forms(TEXT):
        word = os.fsdecode(contents.replace(b"\0", b"").rstrip(b"\n"))  # As "$(cat FILE)" does.
        mock.streams = [[delta(content="Yes."), END]]
        result = attempt(apus, "run", "--url", mock.url, "--system", word, word)
        if b"\0" in contents:
            assert_refused(result, "--system is not UTF-8")
        else:
            assert result.returncode == 0
            assert [message["content"] for message in mock.bodies[-1]["messages"]] == [
                TEXT[:-1]
            ] * 2


def test_a_text_to_score(pipe, byte_model, tmp_path):
    def score(contents, name):
        return pipe(contents, "score", name, "--model", byte_model, "--threads", 1, "--json")

    for text in (TEXT, TEXT[:-1]):
        expected = score(text.encode(), "-").stdout
        for contents, name in zip(usable_forms(text), ["-", tmp_path / "input"] * 2, strict=True):
            assert json.loads(score(contents, name).stdout) == json.loads(expected)
    for contents, cause in unusable_forms(TEXT):
        assert_refused(score(contents, tmp_path / "input"), tmp_path / "input", cause)


def test_a_template(apus, byte_model, tmp_path):
    def run(contents):
        path.write_bytes(contents)
        return attempt(apus, "run", "--model", byte_model, *RUN, "--chat-template-file", path, "a")

    path = tmp_path / "template.jinja"
    expected = run(TEMPLATE.encode()).stdout
    assert expected != run(TEMPLATE.replace("a\nb", "ab").encode()).stdout
    for contents in all_forms(TEMPLATE):
        assert run(contents).stdout == expected
    for contents, cause in unusable_forms(TEMPLATE):
        assert cause in run(contents).stderr


def test_the_files_of_a_checkpoint(apus, byte_model, tmp_path):
    def run():
        return attempt(apus, "run", "--model", folder, *RUN, "a")

    folder = shutil.copytree(byte_model, tmp_path / "model")
    settings = json.loads((folder / "generation_config.json").read_text())
    (folder / "generation_config.json").write_text(json.dumps(settings | {"top_k": 3}))
    expected = run().stdout
    assert expected != succeed(apus, "run", "--model", byte_model, *RUN, "a").stdout
    texts = {path: as_json(json.loads(path.read_text())) for path in folder.glob("*.json")}
    texts |= {path: path.read_text() + "\n" for path in folder.glob("*.jinja")}
    for forms in zip(*map(all_forms, texts.values()), strict=True):
        for path, contents in zip(texts, forms, strict=True):
            path.write_bytes(contents)
        assert run().stdout == expected
    for path, text in texts.items():
        contents, cause = unusable_forms(text)[-1]
        path.write_bytes(contents)
        result = run()
        assert f"{path}: {cause}" in result.stderr
        path.write_text(text)


def test_a_config_alone(apus, tmp_path):
    def synthesize(contents):
        path.write_bytes(contents)
        shutil.rmtree(folder, ignore_errors=True)
        return attempt(apus, "synth", path, "--bits", 4, "--out", folder)

    path, folder, text = tmp_path / "config.json", tmp_path / "model", as_json(TINY_CONFIG)
    synthesize(text.encode())
    expected = (folder / "config.json").read_text()
    for contents in all_forms(text):
        assert synthesize(contents).returncode == 0
        assert (folder / "config.json").read_text() == expected
    for contents, cause in unusable_forms(text):
        assert_refused(synthesize(contents), path, cause)


def test_a_request_with_a_schema(apus, byte_model):
    """As `curl --data-binary @FILE` sends it."""
    schema = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"const": "é"}}}
    text = as_json({"messages": HELLO, "response_format": schema})
    with serve(apus, byte_model, "--threads", 1) as url:
        for contents in [*all_forms(text), text.encode("utf-16-le"), text.encode("utf-32")]:
            if b"\0" in contents:
                error = refusal(url, "/v1/chat/completions", contents)
                assert "must be UTF-8, not UTF-16" in error["message"]
            else:
                (choice,) = post(url, "/v1/chat/completions", contents)["choices"]
                assert json.loads(choice["message"]["content"]) == "é"


def test_a_key_file(apus, byte_model, tmp_path):
    key = tmp_path / "key"
    flags = ("--threads", 1, "--ctx-size", 64, "--api-key-file", key)
    for contents in usable_forms("sesame\n"):
        key.write_bytes(contents)
        with serve(apus, byte_model, *flags) as url:
            assert send(url, "GET", "/v1/models", None, {"X-Api-Key": "sesame"})[0] == 200
    for contents, cause in unusable_forms("sesame\n"):
        key.write_bytes(contents)
        assert_refused(attempt(apus, "serve", "--model", byte_model, "--port", 0, *flags), cause)


def test_a_saved_conversation(apus, mock, tmp_path):
    messages = [{"role": "user", "content": TEXT + "\r\n"}, {"role": "assistant", "content": "Hi"}]
    text = as_json({"format": "apus-conversation", "version": 1, "messages": messages})
    path = tmp_path / "chat.json"
    with on_terminal([apus, "run", "--url", mock.url], {"HOME": str(tmp_path)}) as terminal:
        terminal.expect(PROMPT)
        for contents in all_forms(text):
            path.write_bytes(contents)
            mock.streams = [[delta(content="Yes."), END]]
            terminal.enter("/load ~/chat.json")
            terminal.enter("More")
            assert mock.bodies[-1]["messages"][:-1] == messages
        for contents, cause in unusable_forms(text):
            path.write_bytes(contents)
            assert cause in terminal.enter("/load ~/chat.json")
