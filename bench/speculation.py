"""Times decoding with and without drafts, in alternating pairs, and checks that the text is equal.

Flags that this script does not know, such as --device or --threads, go to every server.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from http_overhead import serve
from prompt_cache import post

PASSAGE = (
    "The common swift spends almost all of its life in the air. It feeds on insects that it "
    "catches in flight, drinks by skimming ponds, and climbs at dusk to heights where it is "
    "thought to sleep. A young bird may not land for two years. In spring the adults "
    "return from Africa to the same gap under the same roof, where they glue feathers and straw "
    "into a shallow cup. When the weather turns cold they fly hundreds of miles around the storm, "
    "while their chicks wait in a torpor that saves their strength. By the middle of August the "
    "screaming parties have left the towns, and the sky above the streets is quiet again until the "
    "following May."
)
COPY = {
    "prompt": f"Original:\n{PASSAGE}\n\nExact copy:\n{PASSAGE[:40]}",
    "max_tokens": 128,
    "temperature": 0,
}
# Sampled, since a small model that is greedy soon repeats itself.
STORY = {"prompt": "Once upon a time", "max_tokens": 256, "temperature": 1, "seed": 1}


class Case(NamedTuple):
    name: str
    flags: list[str]
    request: dict[str, Any]


def write_useless_model(args: argparse.Namespace, folder: Path) -> Path:
    """Two random layers of the model's own shape, with its tokenizer."""
    words = [args.apus, "synth", args.model / "config.json", "--layers", "2", "--out", folder]
    subprocess.run(words, check=True, capture_output=True)
    (folder / "tokenizer.json").write_bytes((args.model / "tokenizer.json").read_bytes())
    return folder


def decode(port: int, request: dict[str, Any]) -> Any:
    return post(port, "/v1/completions", request | {"ignore_eos": True})


def time_case(args: argparse.Namespace, case: Case) -> str:
    """A row of the table. Each server has answered once before the first pair."""
    drafting = argparse.Namespace(**vars(args) | {"both": [*args.both, *case.flags]})
    with serve(args) as plain_port, serve(drafting) as port:
        pairs = []
        for i in range(1 + args.pairs):
            order = (plain_port, port) if i % 2 else (port, plain_port)
            replies = {each: decode(each, case.request) for each in order}
            if replies[port]["choices"] != replies[plain_port]["choices"]:
                raise SystemExit(f"{case.name}: the drafts changed the reply")
            pairs.append((replies[plain_port]["timings"], replies[port]["timings"]))
    del pairs[0]
    plain, fast = (statistics.median(p[i]["decode_per_second"] for p in pairs) for i in (0, 1))
    gain = statistics.median(
        without["decode_ms"] / drafted["decode_ms"] for without, drafted in pairs
    )
    accepted, checked = (sum(p[1][key] for p in pairs) for key in ("draft_n_accepted", "draft_n"))
    return f"| {case.name} | {plain:.1f} | {fast:.1f} | {gain:.2f}x | {accepted} of {checked} |"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", type=Path, required=True, help="a checkpoint's folder")
    parser.add_argument("--apus", type=Path, default=Path(__file__).parents[1] / "build/apus")
    parser.add_argument("--pairs", type=int, default=9)
    parser.add_argument("--drafter", type=json.loads, help="more to time, as in '[\"--mtp\"]'")
    args, unknown = parser.parse_known_args()
    args.both = unknown
    return args


def main() -> None:
    args = parse_arguments()
    with tempfile.TemporaryDirectory() as folder:
        useless = write_useless_model(args, Path(folder) / "model")
        cases = [
            Case("`--ngram`, copying a passage", ["--ngram"], COPY),
            Case("`--ngram`, telling a story", ["--ngram"], STORY),
            Case("A draft model of random weights", ["--draft-model", str(useless)], STORY),
        ]
        if args.drafter:
            cases.append(Case(f"`{' '.join(args.drafter)}`, telling a story", args.drafter, STORY))
        print("| Drafter | Plain tokens/s | With drafts | Speed-up | Drafts accepted |")
        print("|---|---|---|---|---|")
        for case in cases:
            print(time_case(args, case), flush=True)


if __name__ == "__main__":
    main()
