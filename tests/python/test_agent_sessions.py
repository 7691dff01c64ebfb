"""Sessions as an agent has them, in which the cache, the budget and a drafter work together."""

import json
import math

import pytest
from commands import succeed
from scripted import scripted_server
from serving import serve, start_server
from test_speculation import CONFIGS, FEW_TOKENS, synthesize
from wire import metrics, post

CHAT = "/v1/chat/completions"
MIB = 1 << 20


def test_a_changed_replay_of_a_call_costs_only_that_turn(build, byte_model):
    tools = [{"type": "function", "function": {"name": "edit"}}]
    messages = [{"role": "user", "content": "Fix it. " * 40}]
    with scripted_server(build, byte_model, "json", "--threads", 1) as server:
        server.say(server.syntax.reply(calls=[("edit", {"path": "a", "line": 3})]))
        first = post(server.url, CHAT, {"messages": messages, "tools": tools})
        message = first["choices"][0]["message"]
        (call,) = message["tool_calls"]
        assert list(json.loads(call["function"]["arguments"])) == ["path", "line"]
        call["function"]["arguments"] = '{ "line":3,\n"path":"a" }'
        messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": "Done."}]
        usage = post(server.url, CHAT, {"messages": messages, "tools": tools})["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] >= first["usage"]["prompt_tokens"]


def converse(url, turns):
    """Five chats take turns. Near the end they no longer all fit the cache."""
    chats, replies = [[] for _ in range(5)], []
    for turn in range(turns):
        messages = chats[turn % len(chats)]
        messages.append({"role": "user", "content": f"Turn {turn}. " * 9})
        answer = post(url, CHAT, {"messages": messages, "max_tokens": 8} | FEW_TOKENS)
        messages.append(answer["choices"][0]["message"])
        replies.append(messages[-1]["content"])
    return replies


@pytest.mark.plain_only
def test_a_hundred_turns_with_a_drafter_and_streamed_experts_stay_in_the_budget(apus, tmp_path):
    model = synthesize(apus, tmp_path / "target", CONFIGS["recurrent"])
    drafter = synthesize(apus, tmp_path / "drafter", CONFIGS["window"])
    common = ("--ctx-size", 2560, "--threads", 1)
    with serve(apus, model, *common) as url:
        expected = converse(url, 100)
    flags = (*common, "--draft-model", drafter, "--stream-experts", "--prefill-size", 128)
    plan = json.loads(succeed(apus, "plan", "--model", model, *flags, "--json").stdout)
    limit = math.ceil(plan["peak_bytes"] / MIB)  # So not every snapshot fits.
    with start_server(apus, model, *flags, "--always-draft", "--mem-limit", limit) as server:
        assert converse(server.url, 100) == expected
        samples = metrics(server.url)
        assert samples["apus_cache_evictions_total"] > 0 < samples["apus_draft_tokens_total"]
        assert samples["apus_cached_tokens_total"] > 0
        assert max(samples["swiftlm_memory_peak_bytes"], server.memory("VmHWM")) <= limit * MIB
