"""Makes the table and the chart of Apus's speed over the fastest peer's.

It reads the --results of compare.py and compare_gpu.py: one JSON line for each rate.
"""

import argparse
import json
import math
import statistics
from collections import defaultdict
from html import escape
from pathlib import Path
from typing import NamedTuple

FORMAT, VERSION = "apus-comparison", 1
OURS = "Apus"

COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"]
WIDTH, LEFT, RIGHT = 800, 270, 50
BAR, GAP, LINE = 14, 12, 20
INK = 'fill="#1f2328"'


class Sample(NamedTuple):
    model: str
    case: str
    program: str
    tokens_per_second: float


class Cell(NamedTuple):
    ours: float
    theirs: float
    peer: str
    spread: float  # Half the range over the median, of whichever side is less steady.

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs


Cells = dict[tuple[str, str], Cell]  # By case and model.


def summarize(samples: list[Sample]) -> Cells:
    """Medians. A cell that lacks either side is left out."""
    rates: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for model, case, program, rate in samples:
        rates[case, model][program].append(rate)
    cells = {}
    for key, programs in rates.items():
        medians = {program: statistics.median(values) for program, values in programs.items()}
        peers = [program for program in programs if program != OURS]
        if peers and OURS in programs:
            peer = max(peers, key=medians.__getitem__)
            spreads = ((max(programs[p]) - min(programs[p])) / 2 / medians[p] for p in (OURS, peer))
            cells[key] = Cell(medians[OURS], medians[peer], peer, max(spreads))
    return cells


def axes(cells: Cells) -> tuple[list[str], list[str]]:
    """The cases and the models, as they first came."""
    cases = dict.fromkeys(case for case, _ in cells)
    return list(cases), list(dict.fromkeys(model for _, model in cells))


def rate_text(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.1f}"


def table(cells: Cells) -> str:
    cases, models = axes(cells)
    peers = list(dict.fromkeys(cell.peer for cell in cells.values()))

    def text(cell: Cell | None) -> str:
        if not cell:
            return ""
        rates = f"{rate_text(cell.ours)} / {rate_text(cell.theirs)}"
        mark = f"<sup>{peers.index(cell.peer) + 1}</sup>" if len(peers) > 1 else ""
        spread = f" ±{cell.spread:.0%}" if cell.spread else ""
        return f"{rates}{mark} = {cell.ratio:.2f}{spread}"

    rows = [["", *models], *([c, *(text(cells.get((c, m))) for m in models)] for c in cases)]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    lines.insert(1, "|---" * len(rows[0]) + "|")
    names = "; ".join(f"{n}: {peer}" if len(peers) > 1 else peer for n, peer in enumerate(peers, 1))
    return "\n".join([*lines, "", f"Tokens a second of Apus and of the fastest peer ({names})."])


def label(x: float, y: float, text: str, anchor: str = "start") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" dy="0.35em" text-anchor="{anchor}"'
    return f"<text {place} {INK}>{escape(text.replace('`', ''))}</text>"


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def grid(most: int, top: int, bottom: int) -> list[str]:
    shapes = []
    for tick in sorted({1, *range(0, most + 1, math.ceil(most / 8))}):
        x = LEFT + tick * (WIDTH - LEFT - RIGHT) / most
        shapes.append(box(x - 0.5, top, 1, bottom - top, "#1f2328" if tick == 1 else "#d1d9e0"))
        shapes.append(label(x, bottom + LINE / 2, f"{tick}×", "middle"))
    return shapes


def chart(cells: Cells) -> str:
    """A group of bars for each case, and a colour for each model. A dark line marks a tie."""
    cases, models = axes(cells)
    colours = {model: COLOURS[i % len(COLOURS)] for i, model in enumerate(models)}
    most = math.ceil(max(cell.ratio for cell in cells.values()))
    title = "Apus's speed as a multiple of the fastest peer's"
    shapes = [f'<g font-weight="bold">{label(LEFT, LINE, title)}</g>']
    for row, model in enumerate(models, 2):
        shapes.append(box(LEFT, row * LINE - 5, 10, 10, colours[model]))
        shapes.append(label(LEFT + 16, row * LINE, model))
    top = y = (len(models) + 2) * LINE
    for case in cases:
        present = [model for model in models if (case, model) in cells]
        y += GAP
        shapes.append(label(LEFT - 10, y + len(present) * BAR / 2, case, "end"))
        for model in present:
            ratio = cells[case, model].ratio
            width = ratio * (WIDTH - LEFT - RIGHT) / most
            shapes.append(box(LEFT, y + 1, width, BAR - 2, colours[model]))
            shapes.append(label(LEFT + width + 4, y + BAR / 2, f"{ratio:.2f}"))
            y += BAR
    height = y + GAP + 2 * LINE
    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    back = [f"<title>{title}</title>", box(0, 0, WIDTH, height, "#fff"), *grid(most, top, y + GAP)]
    return "\n".join([head, *back, *shapes, "</svg>\n"])


class Log:
    """Appends each rate to a file as it comes, so that an interrupted run loses nothing."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.samples: list[Sample] = []

    def add(self, model: str, case: str, program: str, rate: float) -> None:
        sample = Sample(model, case, program, rate)
        self.samples.append(sample)
        if self.path:
            with self.path.open("a") as file:
                print(
                    json.dumps({"format": FORMAT, "version": VERSION} | sample._asdict()), file=file
                )

    def read(self, path: Path) -> None:
        for number, line in enumerate(path.read_text().splitlines(), 1):
            try:
                fields = json.loads(line)
                if (fields["format"], fields["version"]) != (FORMAT, VERSION):
                    raise ValueError
                self.samples.append(Sample(*(fields[name] for name in Sample._fields)))
            except (ValueError, KeyError, TypeError):
                raise SystemExit(f"{path}:{number} is not {FORMAT}, version {VERSION}") from None

    def cells(self) -> Cells:
        cells = summarize(self.samples)
        if not cells:
            raise SystemExit("no case has rates of both Apus and a peer")
        return cells

    def draw(self, path: Path | None) -> None:
        if path:
            path.write_text(chart(self.cells()), encoding="utf-8")


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--results", type=Path, help="append each rate to this file")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    args = parser.parse_args()
    log = Log(None)
    for path in args.results:
        log.read(path)
    print(table(log.cells()))
    log.draw(args.chart)


if __name__ == "__main__":
    main()
