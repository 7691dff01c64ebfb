"""Times Apus beside llama.cpp and ik_llama.cpp on the CPU, and writes the ratios.

The programs take turns, so that a machine whose speed drifts treats them alike.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gguf_twin import write_twin
from ratios import OURS, Log, add_output_arguments, table

# Each case's weights, in bits.
CASES = {"short": 4, "long": 4, "streams": 4, "8-bit": 8, "bf16": 16}
STREAM_PROMPT_TOKENS = 64
MEMORY_SHARE = 0.65  # Of the machine's, that a program's weights may take.


class Rates(NamedTuple):
    prefill: float
    decode: float


class ProgramFailed(SystemExit):
    pass


def run(*command: object) -> str:
    """Gives standard output."""
    return run_whole(*command).stdout


def run_whole(*command: object, folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    result = subprocess.run(words, cwd=folder, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        raise ProgramFailed(f"{' '.join(words)} failed:\n{result.stderr[-2000:]}")
    return result


class Model(NamedTuple):
    path: Path  # A config.json, or a folder.
    layers: int | None
    wide_layers: int | None  # At 8 and 16 bits.

    @property
    def config(self) -> Path:
        return self.path / "config.json" if self.path.is_dir() else self.path

    @property
    def checkpoint(self) -> Path | None:
        weights = self.path / "model.safetensors"
        return weights if weights.exists() else None

    @property
    def name(self) -> str:
        name = self.config.absolute().parent.name
        cut = f", {self.layers} layers" if self.layers else ""
        return name + cut + (f" ({self.wide_layers} above 4 bits)" if self.wide_layers else "")

    def layers_at(self, bits: int) -> int | None:
        return self.layers if bits == 4 else self.wide_layers or self.layers


class Apus:
    name = OURS

    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args = args
        self.folder = folder

    def bench(self, prompt: int, decode: int, repeat: int = 1, streams: int = 1) -> Rates:
        setup = ("--device", "cpu", "--threads", self.args.threads, "--isa", self.args.isa)
        sizes = ("--prompt-tokens", prompt, "--decode-tokens", decode, "--streams", streams)
        room = ("--ctx-size", prompt + decode, "--repeat", repeat, "--json")
        report = json.loads(
            run(self.args.apus, "bench", "--model", self.folder, *setup, *sizes, *room)
        )
        return Rates(report["prefill"]["tokens_per_second"], report["decode"]["tokens_per_second"])

    def short(self) -> Rates:
        """Both from an empty context, as llama-bench has it."""
        return Rates(
            self.bench(self.args.prompt_tokens, 1, self.args.repeat).prefill,
            self.bench(1, self.args.decode_tokens, self.args.repeat).decode,
        )

    def long(self) -> Rates:
        return self.bench(self.args.long_tokens, self.args.decode_tokens)

    def streams(self) -> Rates:
        return self.bench(STREAM_PROMPT_TOKENS, self.args.decode_tokens, 1, self.args.streams)


class LlamaCpp:
    name = "llama.cpp"

    def __init__(self, args: argparse.Namespace, program: Path, twin: Path) -> None:
        self.args = args
        self.program = program.absolute()
        self.twin = twin
        self.setup: tuple[object, ...] = ("-m", twin, "-t", args.threads, "-fa", 1)

    def bench(self, *flags: object) -> list[float]:
        output = run(self.program, *self.setup, *flags, "-o", "json")
        # Some builds log into the report, so only its lines of samples are read.
        lines = (line for line in output.splitlines() if '"samples_ts"' in line)
        return [statistics.median(json.loads(line.split(":")[1].strip(" ,"))) for line in lines]

    def bench_batched(self, *flags: object) -> Rates:
        """The better of two runs, since the first also warms up."""
        streams, decode = self.args.streams, self.args.decode_tokens
        sizes = ("-npp", STREAM_PROMPT_TOKENS, "-ntg", decode, "-npl", f"{streams},{streams}")
        context = ("-c", streams * (STREAM_PROMPT_TOKENS + decode))
        program = self.program.with_name("llama-batched-bench")
        # ik_llama.cpp leaves a log where it runs.
        result = run_whole(program, *self.setup, *context, *sizes, *flags, folder=self.twin.parent)
        rows = [line.split("|") for line in (result.stdout + result.stderr).splitlines()]
        rows = [row for row in rows if len(row) == 12 and row[1].strip().isdigit()]
        if not rows:
            raise ProgramFailed(f"{program} printed no rates:\n{result.stderr[-2000:]}")
        return Rates(max(float(row[6]) for row in rows), max(float(row[8]) for row in rows))

    def short(self) -> Rates:
        args = self.args
        return Rates(
            *self.bench("-p", args.prompt_tokens, "-n", args.decode_tokens, "-r", args.repeat)
        )

    def long(self) -> Rates:
        tokens, once = self.args.long_tokens, ("-r", 1, "--no-warmup")
        (prefill,) = self.bench("-p", tokens, "-n", 0, *once)
        (decode,) = self.bench("-p", 0, "-n", self.args.decode_tokens, "-d", tokens, *once)
        return Rates(prefill, decode)

    def streams(self) -> Rates:
        return self.bench_batched()


class IkLlamaCpp(LlamaCpp):
    def __init__(self, args: argparse.Namespace, twin: Path, repacks: bool) -> None:
        super().__init__(args, args.ik_llama_cpp, twin)
        self.repacks = repacks
        self.name = "ik_llama.cpp `-rtr 1`" if repacks else "ik_llama.cpp"

    def bench(self, *flags: object) -> list[float]:
        return super().bench(*flags, "-rtr", int(self.repacks))

    def long(self) -> Rates:
        tokens = self.args.long_tokens
        after = ("-gp", f"{tokens},{self.args.decode_tokens}")
        return Rates(*self.bench("-p", tokens, "-n", 0, *after, "-r", 1))

    def streams(self) -> Rates:
        return self.bench_batched(*(["-rtr"] if self.repacks else []))


def fits(size: int) -> bool:
    return size <= MEMORY_SHARE * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class Comparison:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.log = Log(args.results)
        self.failures: list[str] = []

    def write_ours(self, model: Model, bits: int, folder: Path) -> Path:
        if model.checkpoint and bits == 16:
            return model.path
        layers = model.layers_at(bits)
        synth = ("synth", model.config, *(("--layers", layers) if layers else ()))
        source = ("quantize", "--model", model.path) if model.checkpoint else synth
        run(self.args.apus, *source, "--bits", bits, "--out", folder)
        return folder

    def peers(self, case: str, twin: Path) -> Iterator[LlamaCpp]:
        if self.args.ik_llama_cpp:
            # Repacking may hold the weights twice. A long prompt is too slow to try both ways.
            repacks = fits(2 * twin.stat().st_size)
            if repacks:
                yield IkLlamaCpp(self.args, twin, True)
            if not repacks or case != "long":
                yield IkLlamaCpp(self.args, twin, False)
        if self.args.llama_cpp:
            yield LlamaCpp(self.args, self.args.llama_cpp, twin)

    def rows(self, case: str, rates: Rates) -> dict[str, float]:
        if case == "streams":
            return {f"Decode, {self.args.streams} streams": rates.decode}
        if case == "long":
            tokens = f"{self.args.long_tokens:,} tokens"
            return {f"Prefill, {tokens}": rates.prefill, f"Decode after {tokens}": rates.decode}
        weights = {"short": "", "8-bit": ", 8 bits", "bf16": ", BF16"}[case]
        prefill = f"Prefill, {self.args.prompt_tokens:,} tokens{weights}"
        return {prefill: rates.prefill, f"Decode{weights}": rates.decode}

    def alternate(self, model: Model, case: str, programs: list[Apus | LlamaCpp]) -> None:
        for _ in range(self.args.long_rounds if case == "long" else self.args.rounds):
            for program in list(programs):
                timer = {"long": program.long, "streams": program.streams}.get(case, program.short)
                try:
                    rates = timer()
                except ProgramFailed as failure:
                    self.failures.append(f"{model.name}, {case}: {failure}")
                    programs.remove(program)
                    continue
                for row, rate in self.rows(case, rates).items():
                    self.log.add(model.name, row, program.name, rate)
                    print(f"{model.name}: {row}: {program.name} {rate:.1f}", file=sys.stderr)

    def compare(self, model: Model, bits: int, scratch: Path) -> None:
        folder, twin = self.write_ours(model, bits, scratch / "model"), scratch / "twin.gguf"
        if not fits(sum(path.stat().st_size for path in folder.glob("*.safetensors"))):
            self.failures.append(f"{model.name} is too large at {bits} bits: give it fewer layers")
            return
        config = json.loads(model.config.read_text())
        write_twin(config, twin, model.layers_at(bits), bits, model.checkpoint)
        for case in self.args.cases:
            if CASES[case] == bits:
                self.alternate(model, case, [Apus(self.args, folder), *self.peers(case, twin)])


def parse_model(text: str) -> Model:
    path, *cuts = text.split(":")
    layers, wide_layers = [*map(int, cuts), None, None][:2]
    model = Model(Path(path), layers, wide_layers)
    if not model.config.is_file():
        raise argparse.ArgumentTypeError(f"{model.config} is not a file")
    return model


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models",
        type=parse_model,
        nargs="+",
        metavar="MODEL[:LAYERS[:LAYERS]]",
        help="a config.json for random weights, with the layers to keep at 4 bits and at more; "
        "or the folder of a Llama in BF16, for its real weights",
    )
    parser.add_argument("--layers", type=int, help="for each config that names none")
    parser.add_argument("--apus", type=Path, default=Path("build/apus"))
    parser.add_argument("--llama-cpp", type=Path, help="its llama-bench")
    parser.add_argument("--ik-llama-cpp", type=Path, help="its llama-bench")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--isa", default="auto", help="for Apus, to match the peers' builds")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--prompt-tokens", type=int, default=512)
    parser.add_argument("--long-tokens", type=int, default=8192)
    parser.add_argument("--decode-tokens", type=int, default=32)
    parser.add_argument("--streams", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3, help="turns that each program takes")
    parser.add_argument("--long-rounds", type=int, default=1, help="the same for a long prompt")
    parser.add_argument("--repeat", type=int, default=3, help="runs in a turn with a short prompt")
    add_output_arguments(parser)
    args = parser.parse_args()
    args.apus = args.apus.absolute()
    peers = [peer for peer in (args.llama_cpp, args.ik_llama_cpp) if peer]
    if not peers:
        parser.error("name at least one peer")
    batched = [peer.with_name("llama-batched-bench") for peer in peers if "streams" in args.cases]
    for program in (args.apus, *peers, *batched):
        if not program.is_file():
            parser.error(f"{program} is not a file")
    if any(model.checkpoint and model.layers for model in args.models):
        parser.error("a model with real weights keeps all its layers")
    args.models = [
        m if m.checkpoint else m._replace(layers=m.layers or args.layers) for m in args.models
    ]
    return args


def main() -> None:
    args = parse_arguments()
    comparison = Comparison(args)
    for model in args.models:
        for bits in sorted({CASES[case] for case in args.cases}):
            with tempfile.TemporaryDirectory() as scratch:
                comparison.compare(model, bits, Path(scratch))
    for failure in comparison.failures:
        print(failure, file=sys.stderr)
    print(table(comparison.log.cells()))
    comparison.log.draw(args.chart)
    if comparison.failures:
        raise SystemExit("some runs are missing, so a ratio may not be to the fastest peer")


if __name__ == "__main__":
    main()
