"""Sets the decode rate of one stream through HTTP beside that of `apus bench`.

The two take turns, and each pair starts with the other, so that a machine whose speed drifts treats
them alike. Only one is loaded at a time. Flags that this script does not know, such as --device or
--threads, go to both.
"""

import argparse
import http.client
import json
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

TARGET = 0.97
# Ids that any vocabulary has.
PROMPT_IDS = range(32, 127)


class Stream(NamedTuple):
    """Tokens a second after the first."""

    at_client: float
    in_engine: float


def command(args: argparse.Namespace, name: str, *flags: object) -> list[str]:
    return [str(word) for word in (args.apus, name, "--model", args.model, *args.both, *flags)]


def time_bench(args: argparse.Namespace) -> float:
    sizes = ("--prompt-tokens", args.prompt_tokens, "--decode-tokens", args.decode_tokens)
    words = command(args, "bench", *sizes, "--repeat", args.repeat, "--json")
    result = subprocess.run(words, capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(f"apus bench failed:\n{result.stderr}")
    return float(json.loads(result.stdout)["decode"]["tokens_per_second"])


@contextmanager
def serve(args: argparse.Namespace) -> Iterator[int]:
    """Yields the port."""
    words = command(args, "serve", "--port", 0)
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(words, stdout=subprocess.PIPE, stderr=log, text=True) as server,
    ):
        try:
            events = (json.loads(line) for line in server.stdout or () if line.startswith("{"))
            port = next((event["port"] for event in events if event["event"] == "ready"), None)
            if port is None:
                log.seek(0)
                raise SystemExit(f"apus serve failed:\n{log.read()}")
            yield port
        finally:
            server.terminate()


def read_stream(port: int, body: dict[str, Any]) -> tuple[float, Any]:
    """The seconds from the request to the stream's end, and the chunk that has the usage."""
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.connect()
        start = time.perf_counter()
        connection.request("POST", "/v1/completions", json.dumps(body))
        response = connection.getresponse()
        pieces = list(iter(response.read1, b""))
        seconds = time.perf_counter() - start
    data = b"".join(pieces)
    if response.status != 200 or b'"usage":{' not in data:
        raise SystemExit(f"the request failed: {data[-500:].decode(errors='replace')}")
    return seconds, json.loads(data.split(b"\n\n")[-3].removeprefix(b"data: "))


def time_stream(args: argparse.Namespace, port: int, tokens: int) -> Stream:
    body = {
        "prompt": random.choices(PROMPT_IDS, k=args.prompt_tokens),
        "max_tokens": tokens + 1,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    } | args.fields
    seconds, last = read_stream(port, body)
    timings = last["timings"]
    # A token may have no text, so the first cannot be timed on the wire. All that the client waits
    # for but the prefill counts as decoding.
    decoding = seconds - timings["prompt_ms"] / 1000
    return Stream(timings["decode_n"] / decoding, timings["decode_per_second"])


def time_server(args: argparse.Namespace) -> Stream:
    with serve(args) as port:
        time_stream(args, port, 2)
        runs = [time_stream(args, port, args.decode_tokens) for _ in range(args.repeat)]
    return Stream(*(statistics.median(rates) for rates in zip(*runs, strict=True)))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", required=True)
    parser.add_argument("--apus", type=Path, default=Path("build/apus"))
    parser.add_argument("--prompt-tokens", type=int, default=32)
    parser.add_argument("--decode-tokens", type=int, default=256)
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--repeat", type=int, default=3, help="runs in a turn")
    parser.add_argument(
        "--fields",
        type=json.loads,
        default={"temperature": 0},
        help='of the request, as JSON (default: {"temperature": 0}); `apus bench` is always greedy',
    )
    args, unknown = parser.parse_known_args()
    args.both = unknown
    return args


def main() -> None:
    args = parse_arguments()
    print("| Pair | `apus bench` | In the server's engine | At the client | Share |")
    print("|---|---|---|---|---|")
    shares = []
    for pair in range(args.pairs):
        if pair % 2 == 0:
            bench, stream = time_bench(args), time_server(args)
        else:
            stream, bench = time_server(args), time_bench(args)
        shares.append(stream.at_client / bench)
        rates = f"{bench:.1f} | {stream.in_engine:.1f} | {stream.at_client:.1f}"
        print(f"| {pair + 1} | {rates} | {shares[-1]:.1%} |", flush=True)
    median = statistics.median(shares)
    verdict = "meets" if median >= TARGET else "misses"
    print(f"\nThe median share is {median:.1%}, which {verdict} the target of {TARGET:.0%}.")


if __name__ == "__main__":
    main()
