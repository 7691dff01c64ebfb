"""Times the first token of a long chat cold, cached in memory and cached on disk, and the
longest gap in a stream while a long prompt is read.

Flags that this script does not know, such as --device or --threads, go to the server.
"""

import argparse
import http.client
import json
import os
import random
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from http_overhead import serve

WORDS = ("the", "of", "and", "to", "in", "is", "that", "it", "was", "for", "on", "are", "with")
# Room for the second turn's messages, so that the whole chat has at most --tokens.
MARGIN = 96


class Turn(NamedTuple):
    seconds: float
    prompt_tokens: int
    cached_tokens: int


def request(port: int, path: str, body: dict[str, Any]) -> Iterator[bytes]:
    """Yields the lines of the response."""
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", path, json.dumps(body))
        response = connection.getresponse()
        if response.status != 200:
            raise SystemExit(f"{path} failed: {response.read().decode(errors='replace')}")
        yield from response


def post(port: int, path: str, body: dict[str, Any]) -> Any:
    return json.loads(b"".join(request(port, path, body)))


def invent_text(port: int, tokens: int) -> str:
    text = " ".join(random.choices(WORDS, k=tokens))
    ids = post(port, "/tokenize", {"content": text})["tokens"][:tokens]
    return str(post(port, "/detokenize", {"tokens": ids})["content"])


def first_token(port: int, *texts: str) -> Turn:
    roles = ("user", "assistant")
    messages = [{"role": roles[i % 2], "content": text} for i, text in enumerate(texts)]
    start = time.perf_counter()
    usage = post(port, "/v1/chat/completions", {"messages": messages, "max_tokens": 1})["usage"]
    cached = usage["prompt_tokens_details"]["cached_tokens"]
    return Turn(time.perf_counter() - start, usage["prompt_tokens"], cached)


def drop_from_page_cache(folder: Path) -> None:
    for path in folder.glob("*/*"):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def time_turns(args: argparse.Namespace) -> dict[str, Turn]:
    with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
        cached = argparse.Namespace(**vars(args) | {"both": [*args.both, "--cache-dir", folder]})
        with serve(cached) as port:
            first_token(port, "Warm up.")
            text = invent_text(port, args.tokens - MARGIN)
            turns = {"Cold": first_token(port, text)}
            time.sleep(1)  # As a user would, which lets the writes end.
            turns["In memory"] = first_token(port, text, "I see.", "What is that about?")
        drop_from_page_cache(Path(folder))
        with serve(cached) as port:
            first_token(port, "Warm up.")
            turns["After a restart"] = first_token(port, text, "I see.", "Is it a poem?")
    return turns


def follow_stream(port: int, times: list[float], stop: threading.Event) -> None:
    """Notes when each token comes. Logprobs make a chunk even of a token that has no text."""
    body = {"prompt": "Once", "stream": True, "ignore_eos": True, "logprobs": 0}
    for line in request(port, "/v1/completions", body | {"max_tokens": 2**30}):
        if b'"token_logprobs":[-' in line or b'"token_logprobs":[0' in line:
            times.append(time.perf_counter())
            if stop.is_set():
                return


def time_gaps(args: argparse.Namespace) -> tuple[Turn, list[float]]:
    times: list[float] = []
    stop = threading.Event()
    with serve(args) as port:
        text = invent_text(port, args.tokens - MARGIN)
        stream = threading.Thread(target=follow_stream, args=(port, times, stop))
        stream.start()
        while len(times) < 8 and stream.is_alive():
            time.sleep(0.01)
        before = len(times) - 1
        turn = first_token(port, text)
        outlasted = stream.is_alive()
        stop.set()
        stream.join()
    if not outlasted:
        raise SystemExit("the stream ended before the prompt was read")
    return turn, [later - earlier for earlier, later in pairwise(times[before:])]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", required=True)
    parser.add_argument("--apus", type=Path, default=Path("build/apus"))
    parser.add_argument("--tokens", type=int, default=8192, help="of the chat")
    parser.add_argument("--repeat", type=int, default=3)
    parser.add_argument("--scratch", default=".", help="a folder on the disk to time")
    args, unknown = parser.parse_known_args()
    args.both = unknown
    return args


def main() -> None:
    args = parse_arguments()
    runs = [time_turns(args) for _ in range(args.repeat)]
    print("| Cache | Prompt tokens | Cached | First token | Sooner than cold |")
    print("|---|---|---|---|---|")
    for name, turn in runs[0].items():
        seconds = statistics.median(run[name].seconds for run in runs)
        gain = statistics.median(run["Cold"].seconds / run[name].seconds for run in runs)
        counts = f"{turn.prompt_tokens} | {turn.cached_tokens}"
        print(f"| {name} | {counts} | {seconds:.3f} s | {gain:.0f}x |", flush=True)
    turn, gaps = time_gaps(args)
    print(
        f"\nBeside a stream, {turn.prompt_tokens} tokens were read in {turn.seconds:.1f} s. The "
        f"stream's tokens were at most {max(gaps):.2f} s apart, and {statistics.median(gaps):.2f} "
        "s at the median."
    )


if __name__ == "__main__":
    main()
