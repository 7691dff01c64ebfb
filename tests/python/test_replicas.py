"""Three replicas behind deploy/haproxy.cfg."""

import http.client
import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count, islice
from typing import NamedTuple

import pytest
from conftest import ROOT
from dialects import MESSAGES, RESPONSES
from faulty import send_stream
from serving import PATIENCE, start_server, wait_until
from wire import events, fetch, health, open_connection

pytestmark = pytest.mark.plain_only

CHAT = "/v1/chat/completions"
FLAGS = ("--threads", 1, "--ctx-size", 32768, "--drain", PATIENCE)
SYSTEM = "You all share this system prompt. " * 4
WORDS = ["swift", "wing", "nest", "é", "雨", '"input":', "\\u", "\n", "/"]
CLIENTS = 6


class Cluster(NamedTuple):
    url: str
    metrics_url: str
    replicas: dict

    def healthy(self):
        text = fetch(self.metrics_url, "GET", "/metrics")[1].decode()
        return set(re.findall(r'haproxy_server_status{.*server="(\w+)",state="UP"} 1', text))


def replace_once(text, old, new):
    assert text.count(old) == 1
    return text.replace(old, new)


@contextmanager
def start_proxy(replicas, folder):
    """Only the addresses differ from the file's."""
    config = (ROOT / "deploy/haproxy.cfg").read_text()
    for number, replica in enumerate(replicas.values(), 1):
        config = replace_once(config, f"192.0.2.{number}:5413", replica.url.removeprefix("http://"))
    assert "192.0.2." not in config
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        for port, listener in zip([5413, 8405], sockets, strict=True):
            config = replace_once(config, f"bind 127.0.0.1:{port}", f"bind fd@{listener.fileno()}")
        (folder / "haproxy.cfg").write_text(config)
        program = shutil.which("haproxy", path=f"{os.environ['PATH']}:/usr/sbin")
        words = [program, "-dW", "-db", "-f", folder / "haproxy.cfg"]
        proxy = held.enter_context(subprocess.Popen(words, pass_fds=[s.fileno() for s in sockets]))
        held.callback(proxy.kill)
        urls = [f"http://127.0.0.1:{listener.getsockname()[1]}" for listener in sockets]
        for listener in sockets:
            listener.close()
        yield Cluster(*urls, replicas)


@pytest.fixture
def cluster(apus, byte_model, tmp_path):
    """Its replicas are killed at the end, which saves the wait for a drain."""
    with ExitStack() as held:
        replicas = {}
        for name in "abc":
            replicas[name] = held.enter_context(start_server(apus, byte_model, *FLAGS, status=None))
            held.callback(replicas[name].process.kill)
        yield held.enter_context(start_proxy(replicas, tmp_path))


@pytest.fixture
def single(apus, byte_model):
    with start_server(apus, byte_model, "--threads", 1) as server:
        yield server.url


def words(generator):
    return f"{generator.random()} " + " ".join(generator.choices(WORDS, k=20)) + "."


def request(path, texts, as_parts):
    """The user and the assistant take turns. Clients mark and reshape only the last message."""
    kind = "input_text" if path == RESPONSES else "text"
    messages = []
    for index, text in enumerate(texts):
        role = "assistant" if index % 2 else "user"
        content = [{"type": kind, "text": text}] if as_parts and role == "user" else text
        messages.append({"content": content, "role": role})
    if path == MESSAGES:
        messages[-1]["content"] = [{"cache_control": {}, "type": "text", "text": texts[-1]}]
        return {"system": SYSTEM, "messages": messages, "max_tokens": len(texts)}
    if path == RESPONSES:
        items = texts[0] if len(texts) == 1 else messages
        return {"instructions": SYSTEM, "input": items, "max_output_tokens": len(texts)}
    return {"messages": [{"role": "system", "content": SYSTEM}, *messages], "max_tokens": 2}


def route(url, path, body, headers=None):
    response, answer = fetch(url, "POST", path, body, headers)
    assert response.status == 200, answer
    return response.headers["X-Replica"]


def converse(url, seed):
    """The dialect, and the replicas that answered."""
    generator = random.Random(seed)
    path = [CHAT, MESSAGES, RESPONSES][seed % 3]
    texts = [words(generator) for _ in range(7)]
    return path, {route(url, path, request(path, texts[:n], seed % 2)) for n in (1, 3, 5, 7)}


def hit_percent(urls):
    stats = [health(url)["stats"] for url in urls]
    return 100 * sum(s["cached_tokens"] for s in stats) / sum(s["prompt_tokens"] for s in stats)


def test_conversations_spread_and_keep_their_caches(cluster, single):
    with ThreadPoolExecutor(CLIENTS) as pool:
        routes = list(pool.map(lambda seed: converse(cluster.url, seed), range(60)))
        list(pool.map(lambda seed: converse(single, seed), range(60)))
    assert all(len(names) == 1 for _, names in routes)
    shares = Counter((path, *names) for path, names in routes)
    assert len(shares) == 9 and max(shares.values()) <= 12
    spread, alone = hit_percent(r.url for r in cluster.replicas.values()), hit_percent([single])
    print(f"cache hits: {spread:.1f}% with three replicas, {alone:.1f}% with one server")
    assert alone > 50 and spread > alone - 5


def test_names_and_long_bodies_are_routed(cluster):
    count_tokens = f"{MESSAGES}/count_tokens"
    found = set()
    for seed in range(8):
        generator = random.Random(seed)
        bodies = [request(MESSAGES, [words(generator)], False) for _ in range(3)]
        name = words(generator).split()[0]
        named = {route(cluster.url, count_tokens, b, {"X-Session-Id": name}) for b in bodies}
        named |= {route(cluster.url, count_tokens, b | {"prompt_cache_key": name}) for b in bodies}
        assert len(named) == 1
        found |= named
        longer = bodies[0] | {"padding": "x" * (1 << 20)}
        assert route(cluster.url, count_tokens, longer) == route(
            cluster.url, count_tokens, bodies[0]
        )
    assert len(found) > 1


class Attempt(NamedTuple):
    body: dict
    start: float
    replica: str | None
    choices: list | None  # None if it failed.


def seeded(seed, **fields):
    messages = [{"role": "user", "content": words(random.Random(seed))}]
    return {"messages": messages, "seed": seed, "temperature": 1, "max_tokens": 24} | fields


def attempt(url, body):
    start = time.monotonic()
    try:
        response, answer = fetch(url, "POST", CHAT, body)
    except (OSError, http.client.HTTPException):
        return Attempt(body, start, None, None)
    choices = json.loads(answer)["choices"] if response.status == 200 else None
    return Attempt(body, start, response.headers["X-Replica"], choices)


@contextmanager
def load(url):
    """Yields a growing list of attempts, which goes on for a while before and after the block."""
    attempts, seeds, done = [], count(), threading.Event()

    def work():
        while not done.wait(0.05):
            attempts.append(attempt(url, seeded(next(seeds))))

    def wait_for_more():
        target = len(attempts) + 5 * CLIENTS
        wait_until(lambda: len(attempts) >= target)

    with ThreadPoolExecutor(CLIENTS) as pool:
        workers = [pool.submit(work) for _ in range(CLIENTS)]
        try:
            wait_for_more()
            yield attempts
            wait_for_more()
        finally:
            done.set()
    for worker in workers:
        worker.result()


def first_text(stream):
    chunks = (chunk["choices"][0]["delta"].get("content") for chunk in stream)
    return "".join(islice(filter(None, chunks), 16))


def test_a_killed_replica_fails_only_its_requests_in_flight(cluster):
    endless = seeded(-2, max_tokens=-1, ignore_eos=True)
    with load(cluster.url) as attempts, ExitStack() as held:
        response = send_stream(held, cluster.url, endless, path=CHAT)
        victim, stream = response.headers["X-Replica"], events(response)
        text = first_text(stream)
        cluster.replicas[victim].process.kill()
        cluster.replicas[victim].process.wait()
        death = time.monotonic()
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            list(stream)
        with ExitStack() as retry:
            response = send_stream(retry, cluster.url, endless, path=CHAT)
            assert response.headers["X-Replica"] != victim
            assert first_text(events(response)) == text
        wait_until(lambda: cluster.healthy() == set(cluster.replicas) - {victim})
    failed = [a for a in attempts if a.choices is None]
    assert all(a.start < death and a.replica in (victim, None) for a in failed)
    answered = [a for a in attempts if a.replica == victim and a.choices]
    assert answered
    for first in answered + failed:
        again = attempt(cluster.url, first.body)
        assert again.choices and first.choices in (None, again.choices)


def test_a_replica_that_is_stopped_fails_nothing(cluster):
    with load(cluster.url) as attempts, ExitStack() as held:
        body = seeded(-2, max_tokens=1000, ignore_eos=True)
        response = send_stream(held, cluster.url, body, path=CHAT)
        leaving = cluster.replicas[response.headers["X-Replica"]].process
        leaving.send_signal(signal.SIGTERM)
        *_, last, done = events(response)
        assert (last["choices"][0]["finish_reason"], done) == ("length", "[DONE]")
        assert leaving.wait(PATIENCE) == 0
    assert all(a.choices for a in attempts)


def test_a_client_that_leaves_cancels_its_reply(cluster):
    body = json.dumps(seeded(0, max_tokens=-1, ignore_eos=True))

    def active():
        return sum(health(r.url)["stats"]["requests_active"] for r in cluster.replicas.values())

    with open_connection(cluster.url) as connection:
        connection.request("POST", CHAT, body)
        wait_until(active)
    wait_until(lambda: not active())
    assert any("the client left" in replica.log() for replica in cluster.replicas.values())
