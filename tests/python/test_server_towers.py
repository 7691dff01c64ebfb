"""Which towers a server uses, what they cost, and what their failures do."""

import json
import os
from contextlib import ExitStack
from dataclasses import replace

import multimodal_cases
import pytest
from commands import assert_refused, attempt, succeed
from faulty import faulty_server, send_stream
from multimodal_cases import BY_NAME, CONVERSATIONS, Clip, Picture
from multimodal_client import CHAT, answer, body_of, encodes
from serving import serve, start_server
from tensor_files import SINGLE, read_file, write_file
from wire import events, health, metrics, post, refusal

MIB = 1 << 20
TEXT, IMAGE = [["Hello"]], CONVERSATIONS["square"]
WIDE = {"hidden_size": 256, "num_heads": 4, "intermediate_size": 4096}
ONE_THREAD = ("--threads", 1)


@pytest.fixture
def qwen(tmp_path):
    return multimodal_cases.write(BY_NAME["qwen"], tmp_path / "qwen")


@pytest.fixture(scope="module")
def wide_tower(tmp_path_factory):
    """Its tower takes most of the plan."""
    case = BY_NAME["qwen"]
    vision = case.vision | WIDE
    return multimodal_cases.write(replace(case, vision=vision), tmp_path_factory.mktemp("wide"))


def edit(path, change):
    settings = json.loads(path.read_text())
    change(settings)
    path.write_text(json.dumps(settings))


def drop_tensors(folder, word):
    tensors = read_file(folder / SINGLE)
    write_file(folder / SINGLE, {name: t for name, t in tensors.items() if word not in name})


def plan(apus, model, *flags):
    return json.loads(succeed(apus, "plan", "--model", model, "--json", *flags).stdout)


def fail_to_serve(apus, model, *flags):
    return attempt(apus, "serve", "--model", model, "--port", 0, *flags)


@pytest.mark.parametrize("flags", [(), ("--vision",), ("--no-vision",)])
def test_a_tower_is_served_unless_it_is_turned_off(apus, qwen, flags):
    sees = "--no-vision" not in flags
    with start_server(apus, qwen, *ONE_THREAD, *flags) as server:
        assert json.loads(server.wait_for_log(r'\{"event":"ready".*')[0])["vision"] == sees
        assert (health(server.url)["vision"], health(server.url)["audio"]) == (sees, False)
        assert "warning" not in server.log()
        if sees:
            assert answer(server.url, IMAGE)
        else:
            assert "turned off" in refusal(server.url, CHAT, body_of(IMAGE))["message"]


def test_a_tower_that_is_asked_for_must_exist(apus, qwen, byte_model):
    assert_refused(fail_to_serve(apus, byte_model, "--vision"), "--vision", "no vision tower")
    assert_refused(fail_to_serve(apus, qwen, "--audio"), "--audio", "no audio tower")
    assert "contradict" in fail_to_serve(apus, qwen, "--vision", "--no-vision").stderr


FAULTS = {
    "depth": lambda at: edit(at / "config.json", lambda c: c["vision_config"].update(depth="two")),
    "linear_fc1": lambda at: edit(
        at / "config.json", lambda c: c["vision_config"].update(intermediate_size=48)
    ),
    "merger.norm": lambda at: drop_tensors(at, "merger.norm"),
    "none of its tensors": lambda at: drop_tensors(at, "visual"),
    "token 400": lambda at: edit(at / "config.json", lambda c: c.update(image_token_id=400)),
    "patch_size": lambda at: edit(
        at / "preprocessor_config.json", lambda c: c.update(patch_size=5)
    ),
    "preprocessor_config.json": lambda at: (at / "preprocessor_config.json").write_text("{"),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_mismatch_leaves_text_unless_the_tower_was_asked_for(apus, qwen, cause):
    with serve(apus, qwen, *ONE_THREAD) as url:
        expected = answer(url, TEXT)
    FAULTS[cause](qwen)
    with start_server(apus, qwen, *ONE_THREAD) as server:
        assert cause in server.wait_for_log("warning: images are refused.*")[0]
        assert health(server.url)["vision"] is False
        assert answer(server.url, TEXT) == expected
        assert cause in refusal(server.url, CHAT, body_of(IMAGE))["message"]
    assert_refused(fail_to_serve(apus, qwen, "--vision"), "--vision", cause)


@pytest.mark.parametrize("target", ["preprocessor_config.json", "gone"], ids=["loop", "dangling"])
def test_a_file_that_cannot_be_read_is_no_reason_to_fall_back(apus, qwen, target):
    (qwen / "preprocessor_config.json").unlink()
    (qwen / "preprocessor_config.json").symlink_to(target)
    assert_refused(fail_to_serve(apus, qwen), "preprocessor_config.json")


def test_a_tower_that_cannot_be_loaded_fails_only_that_request(apus, qwen):
    with serve(apus, qwen, *ONE_THREAD) as url:
        expected = answer(url, TEXT), answer(url, IMAGE)
    whole = (qwen / SINGLE).read_bytes()
    with serve(apus, qwen, *ONE_THREAD) as url:
        os.truncate(qwen / SINGLE, 100)
        assert "the vision tower" in refusal(url, CHAT, body_of(IMAGE), 500)["message"]
        assert answer(url, TEXT) == expected[0]
        (qwen / SINGLE).write_bytes(whole)
        assert answer(url, IMAGE) == expected[1]


def test_an_encoding_shows_progress_lets_others_run_and_can_be_cancelled(apus, build, qwen):
    endless = body_of([[Picture(400, 8)]])
    with serve(apus, qwen, *ONE_THREAD) as url:
        expected = answer(url, TEXT), answer(url, IMAGE)
    with faulty_server(build, qwen) as server:
        with ExitStack() as held:
            header = "X-SwiftLM-Prefill-Progress: 1"
            stream = events(send_stream(held, server.url, endless, header, path=CHAT))
            name, progress = next(event for event in stream if isinstance(event, tuple))
            assert name == "prefill_progress" and progress["n_past"] < progress["n_prompt_tokens"]
            assert answer(server.url, TEXT) == expected[0]
        assert answer(server.url, IMAGE) == expected[1]
        assert encodes(server.url) == 1


@pytest.mark.plain_only
def test_a_tower_takes_its_memory_at_first_use_and_within_the_plan(apus, wide_tower):
    flags = ("--ctx-size", 512, "--cache-ram", 0, *ONE_THREAD)
    planned = plan(apus, wide_tower, *flags)
    assert planned["image_tokens"] == 144
    assert planned["tower_bytes"] > (wide_tower / SINGLE).stat().st_size
    without = plan(apus, wide_tower, *flags, "--no-vision")
    assert without["tower_bytes"] == without["image_tokens"] == 0
    with start_server(apus, wide_tower, *flags) as server:
        answer(server.url, TEXT)
        assert server.memory("VmHWM") <= without["peak_bytes"]
        largest = [[Picture(2000, 2000, seed) for seed in range(3)]]
        usage = post(server.url, CHAT, body_of(largest, max_tokens=512))["usage"]
        assert usage["total_tokens"] == 512
        assert 0.8 * planned["peak_bytes"] <= server.memory("VmHWM") <= planned["peak_bytes"]


@pytest.mark.plain_only
def test_the_longest_clip_keeps_to_the_plan(apus, tmp_path):
    model = multimodal_cases.write(BY_NAME["gemma-e2b"], tmp_path)
    flags = ("--ctx-size", 1024, "--cache-ram", 0, "--no-vision", "--audio", *ONE_THREAD)
    with start_server(apus, model, *flags) as server:
        assert (health(server.url)["vision"], health(server.url)["audio"]) == (False, True)
        assert answer(server.url, [[Clip(30)]])
        assert server.memory("VmHWM") <= plan(apus, model, *flags)["peak_bytes"]


@pytest.mark.plain_only
def test_a_full_cache_makes_room_for_the_tower(apus, wide_tower):
    flags = ("--ctx-size", 512, *ONE_THREAD)
    limit = plan(apus, wide_tower, *flags)["peak_bytes"] // MIB + 2
    with serve(apus, wide_tower, *flags, "--mem-limit", limit) as url:
        for first in range(1000):  # Each leaves its recurrent state.
            post(
                url, "/v1/completions", {"prompt": [first % 256, first // 256, 0], "max_tokens": 1}
            )
            if metrics(url)["apus_cache_evictions_total"]:
                break
        assert metrics(url)["apus_cache_evictions_total"]
        assert answer(url, IMAGE)
        assert metrics(url)["swiftlm_memory_peak_bytes"] <= limit * MIB


@pytest.mark.plain_only
def test_streamed_experts_have_the_towers_memory_until_its_first_use(apus, tmp_path):
    case = BY_NAME["qwen-moe"]
    text = case.text | {"num_experts": 64, "moe_intermediate_size": 256}
    model = multimodal_cases.write(replace(case, text=text, vision=case.vision | WIDE), tmp_path)
    flags = ("--ctx-size", 256, "--prefill-size", 64, "--cache-ram", 0, *ONE_THREAD)
    with serve(apus, model, *flags) as url:
        expected = answer(url, TEXT), answer(url, IMAGE)
    flags += ("--stream-experts",)
    limit = plan(apus, model, *flags)["peak_bytes"] // MIB + 3

    def misses_of_a_repeat(url):
        assert answer(url, TEXT) == expected[0]
        before = health(url)["experts"]["misses"]
        assert answer(url, TEXT) == expected[0]
        return health(url)["experts"]["misses"] - before

    with serve(apus, model, *flags, "--mem-limit", limit) as url:
        assert misses_of_a_repeat(url) == 0
        assert answer(url, IMAGE) == expected[1]
        assert misses_of_a_repeat(url) > 0
        assert metrics(url)["swiftlm_memory_peak_bytes"] <= limit * MIB


def test_a_detected_tower_never_crowds_out_the_text(apus, wide_tower):
    limit = plan(apus, wide_tower, "--no-vision", *ONE_THREAD)["peak_bytes"] // MIB + 4
    flags = ("--mem-limit", limit, *ONE_THREAD)
    with start_server(apus, wide_tower, *flags) as server:
        assert "would crowd the text model" in server.log()
        assert health(server.url)["vision"] is False
        assert answer(server.url, TEXT)
    assert_refused(fail_to_serve(apus, wide_tower, *flags, "--vision"), "--vision", "--mem-limit")


def test_image_tokens_bounds_an_image_also_after_unloading(apus, qwen):
    def prompt_tokens(url, *parts):
        return post(url, CHAT, body_of([["", *parts]]))["usage"]["prompt_tokens"]

    with start_server(
        apus, qwen, *ONE_THREAD, "--image-tokens", 16, "--idle-unload", 0.2
    ) as server:
        assert prompt_tokens(server.url, Picture(64, 64)) == prompt_tokens(server.url) + 16 + 2
        expected = answer(server.url, IMAGE)
        server.wait_for_log(r"because it is idle\n\Z")
        assert answer(server.url, IMAGE) == expected
