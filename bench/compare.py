"""Times Apus beside llama.cpp and ik_llama.cpp on random 4-bit weights of one shape.

The programs take turns, so that a machine whose speed drifts treats them alike. As llama-bench
does, each prefills into an empty context, and decodes from an empty context.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from gguf_twin import write_twin


class Rates(NamedTuple):
    prefill: float
    decode: float


def run(*command: object) -> str:
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{result.stderr}")
    return result.stdout


def bench_apus(
    args: argparse.Namespace, model: Path, prompt: int, decode: int, repeat: int
) -> Rates:
    setup = ("--model", model, "--device", "cpu", "--threads", args.threads, "--isa", args.isa)
    sizes = ("--prompt-tokens", prompt, "--decode-tokens", decode, "--streams", args.streams)
    report = json.loads(run(args.apus, "bench", *setup, *sizes, "--repeat", repeat, "--json"))
    return Rates(report["prefill"]["tokens_per_second"], report["decode"]["tokens_per_second"])


def time_apus(args: argparse.Namespace, model: Path) -> Rates:
    if args.streams > 1:
        return bench_apus(args, model, args.prompt_tokens, args.decode_tokens, 1)
    return Rates(
        bench_apus(args, model, args.prompt_tokens, 1, args.repeat).prefill,
        bench_apus(args, model, 1, args.decode_tokens, args.repeat).decode,
    )


def time_peer(args: argparse.Namespace, program: Path, twin: Path, *flags: object) -> Rates:
    sizes = ("-p", args.prompt_tokens, "-n", args.decode_tokens, "-r", args.repeat)
    output = run(program, "-m", twin, "-t", args.threads, "-fa", 1, *sizes, *flags, "-o", "json")
    # Some builds log into the report, so only its lines of samples are read.
    samples = [
        line.split(":")[1].strip(" ,") for line in output.splitlines() if '"samples_ts"' in line
    ]
    return Rates(*(statistics.median(json.loads(line)) for line in samples))


def time_peer_streams(args: argparse.Namespace, program: Path, twin: Path) -> Rates:
    context = args.streams * (args.prompt_tokens + args.decode_tokens)
    setup = ("-m", twin, "-t", args.threads, "-fa", 1, "-c", context, "--output-format", "jsonl")
    sizes = ("-npp", args.prompt_tokens, "-ntg", args.decode_tokens, "-npl", args.streams)
    output = run(program.with_name("llama-batched-bench"), *setup, *sizes)
    report = json.loads(next(line for line in output.splitlines() if "speed_tg" in line))
    return Rates(report["speed_pp"], report["speed_tg"])


def print_table(rounds: dict[str, list[Rates]]) -> None:
    print("| Tokens a second | Prefill | Decode |\n|---|---|---|")
    for name, rates in rounds.items():
        cells = (
            f"{statistics.median(r):.1f} ({min(r):.1f} to {max(r):.1f})"
            for r in zip(*rates, strict=True)
        )
        print(f"| {name} | {' | '.join(cells)} |")
    ours, *peers = (
        [statistics.median(r) for r in zip(*rates, strict=True)] for rates in rounds.values()
    )
    ratios = (f"{rate / max(peer[i] for peer in peers):.2f}x" for i, rate in enumerate(ours))
    print(f"| Apus over the faster peer | {' | '.join(ratios)} |")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path, help="a config.json")
    parser.add_argument("--layers", type=int, help="keep only the first so many")
    parser.add_argument("--apus", type=Path, default=Path("build/apus"))
    parser.add_argument("--llama-cpp", type=Path, help="its llama-bench")
    parser.add_argument("--ik-llama-cpp", type=Path, help="its llama-bench")
    parser.add_argument("--isa", default="auto", help="for Apus, to match the peers' builds")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--prompt-tokens", type=int, default=512)
    parser.add_argument("--decode-tokens", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=5, help="turns that each program takes")
    parser.add_argument("--repeat", type=int, default=3, help="runs in a turn")
    parser.add_argument("--streams", type=int, default=1, help="total rates of so many at once")
    args = parser.parse_args()
    if args.streams > 1 and (args.ik_llama_cpp or not args.llama_cpp):
        parser.error("--streams needs llama.cpp, with its llama-batched-bench, as the only peer")
    if not args.llama_cpp and not args.ik_llama_cpp:
        parser.error("name at least one peer")
    return args


def main() -> None:
    args = parse_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        model, twin = Path(scratch, "model"), Path(scratch, "twin.gguf")
        cut = ("--layers", args.layers) if args.layers else ()
        run(args.apus, "synth", args.config, "--bits", 4, *cut, "--out", model)
        write_twin(json.loads(args.config.read_text()), twin, args.layers)
        timers: dict[str, Callable[[], Rates]] = {"Apus": lambda: time_apus(args, model)}
        if args.ik_llama_cpp:
            timers["ik_llama.cpp"] = lambda: time_peer(args, args.ik_llama_cpp, twin)
            timers["ik_llama.cpp, `-rtr 1`"] = lambda: time_peer(
                args, args.ik_llama_cpp, twin, "-rtr", 1
            )
        if args.llama_cpp:
            timers["llama.cpp"] = lambda: time_peer(args, args.llama_cpp, twin)
        if args.streams > 1:
            timers["llama.cpp"] = lambda: time_peer_streams(args, args.llama_cpp, twin)
        rounds: dict[str, list[Rates]] = {name: [] for name in timers}
        for _ in range(args.rounds):
            for name, timer in timers.items():
                rounds[name].append(timer())
    print_table(rounds)


if __name__ == "__main__":
    main()
