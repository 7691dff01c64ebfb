"""`apus pull`, `list` and `rm`, against a loopback hub and beside huggingface_hub."""

import json
import shutil

import huggingface_hub
import pytest
from commands import assert_refused, attempt
from huggingface_hub.utils import WeakFileLock
from mock_hub import MODEL, MockHub

# The folder of each suggested model's config among the published ones.
SUGGESTED = {
    "mlx-community/Qwen3.6-35B-A3B-4bit": "qwen3.6-35b-a3b",
    "mlx-community/gemma-4-26b-a4b-it-4bit": "gemma-4-26b-a4b-it",
    "mlx-community/Qwen3.6-27B-4bit": "qwen3.6-27b",
    "mlx-community/gemma-4-e4b-it-4bit": "gemma-4-e4b-it",
    "mlx-community/gemma-4-e2b-it-4bit": "gemma-4-e2b-it",
}


@pytest.fixture
def files(byte_model):
    return {path.name: path.read_bytes() for path in byte_model.iterdir()}


@pytest.fixture
def hub(files):
    hub = MockHub()
    hub.publish(files)
    yield hub
    hub.close()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def run(apus, hub, cache, tmp_path):
    settings = {"HF_HUB_CACHE": str(cache), "HF_ENDPOINT": hub.main.url, "HOME": str(tmp_path)}
    return lambda *words: attempt(apus, *words, env=settings | {"CUDA_VISIBLE_DEVICES": ""})


def listed(run, *flags):
    return {
        model["id"]: model for model in json.loads(run("list", "--json", *flags).stdout)["models"]
    }


def test_a_model_is_pulled_listed_updated_and_deleted(run, hub, cache, files):
    first = run("pull", MODEL).stdout.strip()
    assert first == huggingface_hub.snapshot_download(MODEL, cache_dir=cache, local_files_only=True)
    hub.publish(files | {"generation_config.json": b'{"top_k": 7}'})
    second = run("pull", MODEL).stdout.strip()
    assert second != first

    hub.requests.clear()
    model = listed(run)[MODEL]
    (repo,) = huggingface_hub.scan_cache_dir(cache).repos
    assert model["size_bytes"] == repo.size_on_disk + len(hub.refs["main"])
    assert (model["folder"], model["strategy"]) == (second, "resident")
    assert run("list", "--names").stdout == f"{MODEL}\n"
    assert "yes, with 99 tokens" in run("list", "--ctx-size", 99).stdout.splitlines()[1]
    assert listed(run, "--mem-limit", 2)[MODEL]["strategy"] == "too_large"

    assert run("rm", MODEL).stdout.startswith(f"Deleted {MODEL}")
    assert not huggingface_hub.scan_cache_dir(cache).repos and not hub.requests
    assert_refused(run("rm", MODEL), "is not in the cache")


def test_what_cannot_run_is_listed_and_can_be_deleted(run, cache, byte_model):
    run("plan", "--model", MODEL)
    shutil.copytree(byte_model, cache / "other/bert")
    (cache / "other/bert/config.json").write_text('{"model_type": "bert"}')
    strategies = {name: model["strategy"] for name, model in listed(run).items()}
    assert strategies == {MODEL: "incomplete", "other/bert": "unsupported"}
    assert "apus run --model" in run("list").stdout
    assert [run("rm", name).returncode for name in strategies] == [0, 0]
    assert not listed(run)


def test_rm_deletes_nothing_else(run, cache, byte_model, tmp_path):
    mine = shutil.copytree(byte_model, tmp_path / "mine")
    run("pull", MODEL)
    (cache / "models--owner--model/link").symlink_to(mine)
    (cache / "models--owner--linked").symlink_to(mine)
    (cache / "owner/notes").mkdir(parents=True)
    for name in [mine, "../mine", f"{MODEL}@main"]:
        assert_refused(run("rm", name), "is not a hub id")
    for name in ["owner", "owner/notes"]:
        assert_refused(run("rm", name), "is not in the cache")
    assert_refused(run("pull", mine), "is a folder")
    with WeakFileLock(cache / ".locks/models--owner--model/0.lock"):
        assert_refused(run("rm", MODEL), "is downloading")
    assert [run("rm", name).returncode for name in (MODEL, "owner/linked")] == [0, 0]
    assert {path.name for path in mine.iterdir()} == {path.name for path in byte_model.iterdir()}


@pytest.mark.parametrize("link, inside", [("owner", "model"), ("models", "owner/model")])
def test_rm_spares_a_copy_behind_a_link(run, cache, byte_model, tmp_path, link, inside):
    run("pull", MODEL)
    mine = shutil.copytree(byte_model, tmp_path / "mine" / inside)
    (cache / link).symlink_to(tmp_path / "mine")
    assert_refused(run("rm", MODEL), f"{cache / link / inside} lies behind a link")
    assert {path.name for path in mine.iterdir()} == {path.name for path in byte_model.iterdir()}
    assert not (cache / "models--owner--model").exists()


def suggested(run, limit):
    report = json.loads(run("list", "--json", "--mem-limit", limit).stdout)
    return {model["id"]: model["strategy"] for model in report["suggestions"]}


def test_an_empty_cache_suggests_only_what_fits(run):
    assert not suggested(run, 100)
    assert set(suggested(run, 1000)) == {"HuggingFaceTB/SmolLM2-135M-Instruct"}
    text = run("list", "--mem-limit", 7000).stdout
    assert "gemma-4-e4b" in text and "streams from disk" in text and "27B" not in text


@pytest.mark.plain_only
@pytest.mark.parametrize("name", SUGGESTED)
def test_the_planner_agrees_with_each_suggestion(run, configs, name):
    offers = {limit: suggested(run, limit).get(name) for limit in range(21504, 2048, -512)}
    least = {strategy: limit for limit, strategy in offers.items() if strategy}
    assert "resident" in least
    for strategy, limit in least.items():
        flags = ["--bits", 4, "--ctx-size", 8192, "--mem-limit", limit, "--json"]
        plan = run("plan", "--model", configs / SUGGESTED[name] / "config.json", *flags)
        assert json.loads(plan.stdout)["strategy"] == strategy
