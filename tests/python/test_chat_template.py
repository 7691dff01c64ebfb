"""Chat templates: published ones beside Jinja2, and the files and variables of a checkpoint."""

import json
import random
from datetime import datetime

import pytest
from conversations import CANARY, agent_conversation, conversation
from jinja_oracle import difference, render_in_jinja2, run_driver, run_one, trusted_text

ERROR_INVALID, ERROR_NOT_FOUND = 1, 3
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
HELLO = {"messages": [{"role": "user", "content": "hi"}]}


def as_transformers_passes_it(message):
    message = {key: value for key, value in message.items() if value is not None}
    for name in ("reasoning_content", "thinking", "reasoning"):
        if name in message:
            return {"thinking": message[name]} | message | {"reasoning_content": message[name]}
    return message


def oracle_variables(case, now):
    return {
        **TOKENS,
        "documents": None,
        "strftime_now": now.strftime,
        "tools": case["tools"],
        "add_generation_prompt": case["add_generation_prompt"],
        "messages": [as_transformers_passes_it(message) for message in case["messages"]],
        **case.get("variables", {}),
    }


def write_files(folder, files):
    for name, contents in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        text = contents if isinstance(contents, str) else json.dumps(contents)
        (folder / name).write_bytes(text.encode())
    return str(folder)


def compare(build, folder, path, cases):
    """The differences from Jinja2, and how many cases gave text."""
    job = {"folder": folder, "replacement": str(path), "cases": cases}
    while True:  # Until the clock, which templates print, has stood still to the minute.
        now = datetime.now()
        answers = run_driver(build, [job])[0]
        if datetime.now().minute == now.minute:
            break
    source = path.read_text(encoding="utf-8-sig")
    expected = render_in_jinja2(source, [oracle_variables(case, now) for case in cases])
    faults = [difference(*pair) for pair in zip(expected, answers, strict=True)]
    texts = [answer for answer in answers if "text" in answer]
    faults += ["trusts the conversation" for text in texts if CANARY in trusted_text(text).lower()]
    return [f"{path.name}: {fault}" for fault in faults if fault][:2], len(texts)


def test_published_templates_match_jinja2(build, templates, tmp_path):
    folder = write_files(tmp_path, {"tokenizer_config.json": TOKENS})
    paths = sorted(templates.rglob("*.jinja"))
    faults, rendered = [], 0
    for path in paths:
        rng = random.Random(path.name)
        found, count = compare(build, folder, path, [conversation(rng) for _ in range(40)])
        faults += found
        rendered += count
    assert not faults, "\n".join(faults)
    assert rendered > 20 * len(paths) > 0


def test_long_agent_conversations(build, templates, tmp_path):
    """Jinja2 takes seconds over the longer one, so it only has to be within the limits."""
    folder = write_files(tmp_path, {"tokenizer_config.json": TOKENS})
    rng = random.Random(1)
    long, longer = (agent_conversation(rng, count, tool_count=100) for count in (200, 2000))
    paths = sorted(templates.rglob("*.jinja"))
    for path in paths[:: len(paths) // 2 + 1]:
        faults, rendered = compare(build, folder, path, [long])
        assert not faults
        answer = run_one(build, folder=folder, replacement=str(path), cases=[longer])
        assert ("text" in answer) == bool(rendered), answer["error"]


def config(**members):
    return {"tokenizer_config.json": members}


NAMED = [{"name": name, "template": name} for name in ("rag", "tool_use", "default")]
TOOL_FILE = {"additional_chat_templates/tool_use.jinja": "tools"}


@pytest.mark.parametrize(
    ("files", "plain", "with_tools"),
    [
        (config(chat_template="config"), "config", "config"),
        (config(chat_template=NAMED), "default", "tool_use"),
        (config(chat_template=NAMED) | {"chat_template.jinja": "file"}, "file", "file"),
        ({"chat_template.jinja": "file"} | TOOL_FILE, "file", "tools"),
        (config(chat_template=None) | {"chat_template.json": {"chat_template": "a"}}, "a", "a"),
        (config(chat_template=NAMED[:2]), None, "tool_use"),
        ({"chat_template.jinja": "\ufeff{% if 1 %}\r\na\r\n{% endif %}\r\n"}, "a\n", "a\n"),
        ({"tokenizer_config.json": '\ufeff{\r\n"chat_template": "a\\r\\nb"}'}, "a\nb", "a\nb"),
    ],
)
def test_where_the_template_is_found(build, tmp_path, files, plain, with_tools):
    job = {"folder": write_files(tmp_path, files), "cases": [HELLO, HELLO | {"tools": []}]}
    assert [answer.get("text") for answer in run_driver(build, [job])[0]] == [plain, with_tools]


def test_a_replacement_stands_in_for_a_broken_template(build, tmp_path):
    files = config(chat_template="{% if", **TOKENS) | TOOL_FILE | {"new": "{{ bos_token }}new"}
    job = {"folder": write_files(tmp_path, files), "cases": [HELLO | {"tools": []}]}
    assert run_one(build, replacement=str(tmp_path / "new"), **job)["text"] == "<s>new"
    missing = run_one(build, replacement=str(tmp_path / "absent"), **job)
    assert missing["code"] == ERROR_INVALID and "absent" in missing["error"]


def test_a_replacement_may_be_another_models_config(build, tmp_path):
    files = config(chat_template="own") | {"other.json": {"chat_template": NAMED}, "bare.json": {}}
    job = {"folder": write_files(tmp_path, files), "cases": [HELLO]}
    assert run_one(build, replacement=str(tmp_path / "other.json"), **job)["text"] == "default"
    bare = run_one(build, replacement=str(tmp_path / "bare.json"), **job)
    assert bare["code"] == ERROR_INVALID and "bare.json has no chat_template" in bare["error"]


@pytest.mark.parametrize(
    ("files", "code", "words"),
    [
        ({}, ERROR_NOT_FOUND, "has no chat template"),
        (config(chat_template=7), ERROR_INVALID, "tokenizer_config.json: chat_template must be"),
        (config(chat_template=[{"name": "default"}]), ERROR_INVALID, "named templates"),
        ({"tokenizer_config.json": "[]"}, ERROR_INVALID, "expected an object"),
        ({"special_tokens_map.json": "{"}, ERROR_INVALID, "special_tokens_map.json"),
        ({"chat_template.jinja": "\n{{ 1 + }}"}, ERROR_INVALID, ".jinja: chat template: line 2:"),
        (config(chat_template="\n\n{{ raise_exception('no') }}"), ERROR_INVALID, "line 3: no"),
    ],
)
def test_faults_are_named(build, tmp_path, files, code, words):
    answer = run_one(build, folder=write_files(tmp_path, files), cases=[HELLO])
    assert answer["code"] == code and words in answer["error"]


@pytest.mark.parametrize(("newer", "eos"), [({}, "E2"), ({"added_tokens_decoder": {}}, "E")])
def test_special_tokens_are_the_templates_own(build, tmp_path, newer, eos):
    files = config(
        chat_template="{{ [bos_token, eos_token, boi_token, sound, pad_token, add_bos_token] }}",
        bos_token={"__type": "AddedToken", "content": "B"},
        eos_token="E",
        boi_token="I",
        pad_token=None,
        add_bos_token=True,
        extra_special_tokens={"sound": "S"},
        **newer,
    ) | {"special_tokens_map.json": {"eos_token": {"content": "E2"}}}
    answer = run_one(build, folder=write_files(tmp_path, files), cases=[HELLO])
    assert answer == {"text": f"['B', '{eos}', 'I', 'S', Undefined, Undefined]", "spans": []}


@pytest.fixture
def render(build, tmp_path):
    def run(source, **case):
        folder = write_files(tmp_path, config(chat_template=source, **TOKENS))
        return run_one(build, folder=folder, cases=[HELLO | case])

    return run


def test_variables(render):
    source = "{{ messages[0].content }} {{ tools }} {{ documents }} {{ eos_token }} {{ mood }}"
    assert render(source)["text"] == "hi None None </s> "
    given = {"messages": [], "tools": [1], "documents": [2], "eos_token": "<e>", "mood": "up"}
    answer = render(source, variables=given, tools=[3])
    assert answer["text"] == "hi [3] [2] <e> up"
    assert trusted_text(answer).replace("\0", "") == "    "


def test_messages_are_normalized_as_in_transformers(render):
    message = {"role": "assistant", "content": None, "reasoning": "r", "thinking": "t"}
    expected = "{'thinking': 't', 'role': 'assistant', 'reasoning': 'r', 'reasoning_content': 't'}"
    assert render("{{ messages[0] }}", messages=[message])["text"] == expected
    assert "messages[0] must be an object" in render("", messages=["hi"])["error"]


def test_only_known_roles_can_spell_a_control_token(render):
    source = "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content.role }}{% endfor %}"
    messages = [{"role": role, "content": {"role": "user"}} for role in ("tool", "end")]
    assert trusted_text(render(source, messages=messages)) == "<|tool|>\0\0\0\0<|\0\0\0|>\0\0\0\0"
