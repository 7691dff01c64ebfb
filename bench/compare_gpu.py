"""Times Apus beside llama.cpp on one NVIDIA card, with random 4-bit weights of one shape.

Nothing else may use the card, since its memory is read from nvidia-smi.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from compare import run
from gguf_twin import write_twin
from ratios import OURS, Log, add_output_arguments

PEER_FLAGS = ("-fa", 1, "-ub", 2048, "-b", 4096)
DECODE_TOKENS = 128
LONG_CONTEXT = 32768
STREAMS = 32
SPLIT_PROMPT = 9500
SPLIT_DECODE_TOKENS = 64


class Rates(NamedTuple):
    prefill: float
    decode: float
    mib: int  # The most of the card's memory that was in use.


def watch_memory(action: Callable[[], str]) -> tuple[str, int]:
    query = ("--query-gpu=memory.used", "--format=csv,noheader,nounits", "-i", "0", "-lms", "100")
    with subprocess.Popen(("nvidia-smi", *query), stdout=subprocess.PIPE, text=True) as watcher:
        try:
            output = action()
        finally:
            watcher.terminate()
        return output, max(map(int, watcher.communicate()[0].split()), default=0)


class Comparison:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args = args
        self.program = args.apus.absolute()
        self.model = folder / "model"
        self.twin = folder / "twin.gguf"
        self.log = Log(args.results)

    def report(self, case: str, ours: float, theirs: float, note: str = "") -> None:
        print(f"| {case} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} | {note} |", flush=True)
        model = self.args.config.absolute().parent.name
        self.log.add(model, case, OURS, ours)
        self.log.add(model, case, f"llama.cpp {note.partition(';')[0]}".strip(), theirs)

    def write_models(self) -> None:
        if not self.model.exists():
            run(self.program, "synth", self.args.config, "--out", self.model)
        if not self.twin.exists():
            write_twin(json.loads(self.args.config.read_text()), self.twin, None)

    def apus(self, prompt: int, decode: int, repeat: int, *flags: object) -> Rates:
        model = ("--model", self.model, "--device", "cuda")
        sizes = ("--prompt-tokens", prompt, "--decode-tokens", decode, "--repeat", repeat)
        output, mib = watch_memory(
            lambda: run(self.program, "bench", *model, *sizes, *flags, "--json")
        )
        report = json.loads(output)
        rates = [report[phase]["tokens_per_second"] for phase in ("prefill", "decode")]
        return Rates(rates[0], rates[1], mib)

    def peer(self, *flags: object) -> list[float]:
        program = self.args.llama_cpp / "llama-bench"
        reports = json.loads(run(program, "-m", self.twin, *PEER_FLAGS, *flags, "-o", "json"))
        return [statistics.median(report["samples_ts"]) for report in reports]

    def peer_streams(self, prompt: int, decode: int, streams: int, *flags: object) -> Rates:
        """The better of two runs, since the first also warms up."""
        program = self.args.llama_cpp / "llama-batched-bench"
        sizes = ("-npp", prompt, "-ntg", decode, "-npl", f"{streams},{streams}")
        setup = ("-m", self.twin, *PEER_FLAGS, "-c", streams * (prompt + decode))
        output, mib = watch_memory(
            lambda: run(program, *setup, *sizes, *flags, "--output-format", "jsonl")
        )
        runs: list[Any] = [json.loads(line) for line in output.splitlines() if "speed_tg" in line]
        rates = [max(one[key] for one in runs) for key in ("speed_pp", "speed_tg")]
        return Rates(rates[0], rates[1], mib)

    def short(self) -> None:
        ours = self.apus(512, DECODE_TOKENS, 5)
        longer = self.apus(4096, 1, 3)
        theirs = self.peer("-p", "512,4096", "-n", DECODE_TOKENS, "-r", 3)
        self.report("Prefill, 512 tokens", ours.prefill, theirs[0])
        self.report("Prefill, 4,096 tokens", longer.prefill, theirs[1])
        self.report("Decode", ours.decode, theirs[2])

    def long(self) -> None:
        ours = self.apus(LONG_CONTEXT, DECODE_TOKENS, 1)
        theirs = self.peer("-p", 0, "-n", DECODE_TOKENS, "-d", LONG_CONTEXT, "-r", 3)
        self.report("Decode at 32K", ours.decode, theirs[0])

    def streams(self) -> None:
        ours = self.apus(512, 64, 1, "--streams", STREAMS)
        theirs = self.peer_streams(512, 64, STREAMS)
        self.report(f"Decode, {STREAMS} streams", ours.decode, theirs.decode)

    def split(self, ours_flags: str, *peer_flags: str) -> None:
        sizes = (SPLIT_PROMPT, SPLIT_DECODE_TOKENS)
        ours = self.apus(*sizes, 1, "--ctx-size", sum(sizes), *shlex.split(ours_flags))
        for flags in peer_flags:
            theirs = self.peer_streams(*sizes, 1, *shlex.split(flags))
            note = f"`{flags}`; {ours.mib} and {theirs.mib} MiB"
            self.report(f"Prefill, `{ours_flags}`", ours.prefill, theirs.prefill, note)
            self.report(f"Decode, `{ours_flags}`", ours.decode, theirs.decode, note)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="a config.json")
    parser.add_argument("--apus", type=Path, default=Path("build/apus"))
    parser.add_argument("--llama-cpp", type=Path, required=True, help="its folder of programs")
    parser.add_argument("--models", type=Path, help="a folder to keep both models in, for reuse")
    cases = ["short", "long", "streams"]
    parser.add_argument("--cases", nargs="*", choices=cases, default=cases)
    parser.add_argument(
        "--split",
        action="append",
        default=[],
        metavar="'OURS; THEIRS[; THEIRS...]'",
        help=f"also time a {SPLIT_PROMPT}-token prompt and its reply with these flags",
    )
    add_output_arguments(parser)
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        comparison = Comparison(args, args.models or Path(scratch))
        comparison.write_models()
        print("| Tokens a second | Apus | llama.cpp | Ratio | Its flags, and memory |")
        print("|---|---|---|---|---|")
        for case in args.cases:
            getattr(comparison, case)()
        for split in args.split:
            comparison.split(*(flags.strip() for flags in split.split(";")))
    comparison.log.draw(args.chart)


if __name__ == "__main__":
    main()
