"""Keeps a server busy with mixed traffic, and fails if it errs, leaks or passes its limit.

The time is divided into rounds. After each the server comes to rest, is measured, and must repeat a
seeded reply. Flags that this script does not know go to `apus serve`. Without --model it serves a
tiny Gemma 4 with towers, which makes for the most requests in a given time.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from soak_traffic import CHAT, Client, Fault, exchange

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests/python"))

import multimodal_cases  # noqa: E402

MIB = 1 << 20
# The prompt cache soon fills this limit. While it is still filling, it looks like a leak.
TINY_FLAGS = ("--mem-limit", "64", "--ctx-size", "8192", "--threads", "2")
PROBE = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 16, "seed": 1}
REST_PATIENCE = 60


class Rest(NamedTuple):
    """A server with no clients. Memory is in MiB."""

    resident: float
    counted: float  # By Apus itself, without the prompt cache, which would shrink to hide a leak.
    descriptors: int
    threads: int


# How far a median may rise. Descriptors and threads must be back before a round ends.
SLACK = {"resident": 2.0, "counted": 1.0}


class Server(NamedTuple):
    pid: int
    port: int

    def status(self, field: str) -> int:
        text = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(rf"^{field}:\s*(\d+)", text, re.MULTILINE)[0])

    def metric(self, name: str) -> float:
        text = exchange(self.port, "/metrics").decode()
        return float(re.findall(rf"^{name} (\S+)", text, re.MULTILINE)[0])

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.pid}/fd"))


@contextmanager
def serve(words: list[str], folder: Path) -> Iterator[Server]:
    events, log = folder / "events", folder / "log"
    with events.open("w") as stdout, log.open("w") as stderr:
        process = subprocess.Popen([*words, "--port", "0"], stdout=stdout, stderr=stderr)
    try:
        while not (ports := re.findall(r'"ready","port":(\d+),', events.read_text())):
            if process.poll() is not None:
                raise Fault("the server did not start")
            time.sleep(0.05)
        yield Server(process.pid, int(ports[0]))
        process.terminate()
        if process.wait(REST_PATIENCE) != 0:
            raise Fault(f"the server exited with {process.returncode}")
    except BaseException:
        print(log.read_text(errors="replace")[-2000:], file=sys.stderr)
        raise
    finally:
        process.kill()
        process.wait()


def come_to_rest(server: Server, idle: Rest) -> Rest:
    """Waits for the connections to go, and with them what they hold."""
    deadline = time.monotonic() + REST_PATIENCE
    while True:
        descriptors, threads = server.descriptors(), server.status("Threads")
        if descriptors <= idle.descriptors and threads <= idle.threads:
            break
        if time.monotonic() > deadline:
            raise Fault(f"{descriptors} descriptors and {threads} threads remain, after {idle}")
        time.sleep(0.05)
    resident = server.status("VmRSS") / 1024
    active, cache = (server.metric(f"swiftlm_memory_{part}_bytes") for part in ("active", "cache"))
    return Rest(resident, (active - cache) / MIB, descriptors, threads)


def run_round(clients: list[Client], seconds: float, pause: float) -> None:
    deadline = time.monotonic() + seconds

    def work(client: Client) -> None:
        while time.monotonic() < deadline:
            client.act()
            time.sleep(pause)

    with ThreadPoolExecutor(len(clients)) as pool:
        list(pool.map(work, clients))


def probe(server: Server) -> object:
    return json.loads(exchange(server.port, CHAT, PROBE | {"logprobs": True}))["choices"]


def check_flat(rests: list[Rest]) -> None:
    """The first quarter is for the caches to fill."""
    quarter = len(rests) // 4
    for name, slack in SLACK.items():
        values = [getattr(rest, name) for rest in rests]
        early = statistics.median(values[quarter : 2 * quarter])
        late = statistics.median(values[-quarter:])
        print(f"{name} memory: {early:.1f} MiB in the second quarter, {late:.1f} in the last")
        if late > early + slack:
            raise Fault(f"{name} memory grew by more than {slack} MiB")


def check_limit(server: Server) -> str:
    peak, limit = server.status("VmHWM") / 1024, server.metric("apus_memory_limit_bytes") / MIB
    summary = f"{peak:.1f} MiB were resident at most, and the limit is {limit:.0f}"
    if peak > limit:
        raise Fault(summary)
    return summary


def soak(server: Server, args: argparse.Namespace) -> None:
    idle = Rest(0, 0, server.descriptors(), server.status("Threads"))
    sees = json.loads(exchange(server.port, "/health"))["vision"]
    clients = [Client(server.port, args.seed + i, sees) for i in range(args.clients)]
    first_reply = probe(server)
    rests = []
    print("round  resident   counted  descriptors  threads")
    for index in range(args.rounds):
        run_round(clients, args.minutes * 60 / args.rounds, args.pause)
        if probe(server) != first_reply:
            raise Fault("a seeded reply changed")
        rests.append(come_to_rest(server, idle))
        print("{:5} {:9.1f} {:9.1f} {:12} {:8}".format(index + 1, *rests[-1]), flush=True)
        check_limit(server)
    counts = sum((client.counts for client in clients), Counter[str]())
    print(", ".join(f"{kind}: {count}" for kind, count in sorted(counts.items())))
    print(check_limit(server))
    check_flat(rests)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--apus", default="build/apus")
    parser.add_argument("--model")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--pause", type=float, default=0, help="seconds after each request")
    parser.add_argument("--seed", type=int, default=0)
    args, flags = parser.parse_known_args()
    if args.rounds < 4:
        parser.error("--rounds must be at least 4")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if not args.model:
            case = multimodal_cases.BY_NAME["gemma-moe"]
            args.model = str(multimodal_cases.write(case, folder / "model"))
            flags = [*TINY_FLAGS, *flags]
        try:
            with serve([args.apus, "serve", "--model", args.model, *flags], folder) as server:
                soak(server, args)
        except Fault as fault:
            raise SystemExit(f"The soak failed: {fault}") from None
    print("The soak passed.")


if __name__ == "__main__":
    main()
