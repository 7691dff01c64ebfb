"""Hides numbers in a text, and counts those that a model recalls in each KV format.

At each length the model completes the sentence of every number that it has passed. The prompt
cache makes that one pass over the text for each format.
"""

import argparse
import json
import random
import re
import subprocess
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tokenizers import Tokenizer

FORMATS = {"f16": "", "k8v4": "--turbo-kv", "k4v4": "--kv-bits=4", "k8v8": "--kv-bits=8"}
# After how many tokens each is hidden.
PLACES = {"lighthouse": 200, "orchard": 1400, "submarine": 3200, "bakery": 5600, "glacier": 7400}
LENGTHS = (2000, 4000, 8100)
LICENSES = [Path("/usr/share/common-licenses") / name for name in ("GPL-3", "GFDL-1.3")]


def cue(name: str) -> str:
    return f"\n\nThe secret number of the {name} is"


@contextmanager
def serve(command: list[str]) -> Iterator[str]:
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            for line in server.stderr or ():
                if match := re.search(r"listening on (\S+)", line):
                    yield match[1]
                    return
            raise SystemExit(f"{' '.join(command)} did not start")
        finally:
            server.terminate()


def complete(url: str, prompt: list[int]) -> str:
    body = json.dumps({"prompt": prompt, "max_tokens": 8, "temperature": 0}).encode()
    request = urllib.request.Request(
        f"{url}/v1/completions", body, {"Content-Type": "application/json"}
    )
    with urllib.request.urlopen(request) as reply:
        return str(json.load(reply)["choices"][0]["text"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a checkpoint's folder")
    parser.add_argument("--apus", default="build/apus")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    args = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(args.model / "tokenizer.json"))

    def encode(text: str) -> list[int]:
        return list(tokenizer.encode(text, add_special_tokens=False).ids)

    numbers = dict(
        zip(PLACES, random.Random(1).sample(range(10**5, 10**6), len(PLACES)), strict=True)
    )
    tokens = encode("".join(path.read_text() for path in LICENSES))
    for name, place in PLACES.items():
        tokens[place:place] = encode(f"{cue(name)} {numbers[name]}.\n\n")

    print("| Format |", " | ".join(f"At {length:,} tokens" for length in LENGTHS), "|")
    print("|---" * (1 + len(LENGTHS)) + "|")
    for kv_format in args.formats:
        flags = ("--model", str(args.model), "--port", "0", *FORMATS[kv_format].split())
        cells = []
        with serve([args.apus, "serve", *flags]) as url:
            for length in LENGTHS:
                names = [name for name, place in PLACES.items() if place < length]
                recalled = sum(
                    str(numbers[name]) in complete(url, tokens[:length] + encode(cue(name)))
                    for name in names
                )
                cells.append(f"{recalled} of {len(names)}")
        print(f"| {kv_format} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
