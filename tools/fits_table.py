"""Rewrites the README's table of what fits, from `apus plan`. Only configs are downloaded."""

import argparse
import json
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MACHINES = (8, 16, 32)  # GiB.
SYSTEM_SHARE = 2  # GiB of each that are left to the system.
MODELS = (
    "google/gemma-4-E2B-it",
    "google/gemma-4-E4B-it",
    "Qwen/Qwen3-8B",
    "google/gemma-4-26B-A4B-it",
    "Qwen/Qwen3.8-27B",
    "google/gemma-4-31B-it",
    "Qwen/Qwen3.6-35B-A3B",
    "Qwen/Qwen3.5-122B-A10B",
)
HEADING = "| At 4 bits | Weights |"


def row(apus: Path, name: str, source: str) -> str:
    cells = []
    for size in MACHINES:
        limit = str((size - SYSTEM_SHARE) * 1024)
        flags = ["--bits", "4", "--device", "cpu", "--mem-limit", limit, "--json"]
        plan = json.loads(subprocess.check_output([str(apus), "plan", "--model", source, *flags]))
        context = f"{plan['context'] // 1024}K"
        words = {"resident": context, "streamed": f"{context}, streamed", "too_large": "no"}
        cells.append(words[plan["strategy"]])
    return f"| {name} | {plan['weight_bytes'] / 1e9:.1f} GB | {' | '.join(cells)} |\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--apus", type=Path, default=ROOT / "build/apus")
    parser.add_argument("--configs", type=Path, help="has NAME/config.json, NAME in lower case")
    args = parser.parse_args()
    table = HEADING + "".join(f" {size} GB |" for size in MACHINES) + "\n"
    table += "|---" * (2 + len(MACHINES)) + "|\n"
    for model in MODELS:
        name = model.split("/")[1]
        source = str(args.configs / name.lower() / "config.json") if args.configs else model
        table += row(args.apus, name.removesuffix("-it").replace("gemma", "Gemma"), source)
    readme = ROOT / "README.md"
    text, count = re.subn(rf"{re.escape(HEADING)}.*\n(\|.*\n)*", table, readme.read_text())
    if count != 1:
        raise SystemExit(f"{readme} has no table that begins with {HEADING!r}")
    readme.write_text(text)


if __name__ == "__main__":
    main()
