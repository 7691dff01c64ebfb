"""Types into a real `apus run`, and writes what the terminal showed as an animated SVG."""

import argparse
import itertools
import os
import sys
import termios
import time
from html import escape
from pathlib import Path

import pyte

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests/python"))
from pseudo_terminal import PROMPT, Terminal, on_terminal  # noqa: E402

COMMAND = "apus run --model HuggingFaceTB/SmolLM2-135M-Instruct --temp 0"
MESSAGES = ["What is the capital of France?", "Describe it in one sentence."]
ROWS, COLUMNS = 24, 100
KEY_SECONDS, PAUSE_SECONDS, LAST_SECONDS = 0.04, 0.8, 4.0
CELL_WIDTH, LINE_HEIGHT, MARGIN = 8.4, 18, 14
# The emulator has no attribute for dim text, so a colour stands in.
DIM, DIM_STAND_IN, PLAIN = b"\x1b[2m", b"\x1b[34m", b"\x1b[22m"

Frame = tuple[float, list[str]]  # When it appears, and the markup of each line.


class Recorder:
    def __init__(self, terminal: Terminal) -> None:
        self.terminal = terminal
        self.screen = pyte.Screen(COLUMNS, ROWS)
        self.stream = pyte.ByteStream(self.screen)
        self.shown = 0
        self.started = time.monotonic()
        self.frames: list[Frame] = []

    def line(self, row: int) -> str:
        cells = [self.screen.buffer[row][x] for x in range(len(self.screen.display[row].rstrip()))]
        pieces = []
        for colour, run in itertools.groupby(cells, lambda cell: cell.fg):
            text = escape("".join(cell.data for cell in run)).replace(" ", "&#160;")
            pieces.append(text if colour == "default" else f'<tspan fill="#9198a1">{text}</tspan>')
        return "".join(pieces)

    def watch(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self.terminal.read(left)
        fresh, self.shown = self.terminal.output[self.shown :], len(self.terminal.output)
        self.stream.feed(fresh.replace(DIM, DIM_STAND_IN).replace(PLAIN, b"\x1b[0m"))
        self.frames.append((time.monotonic() - self.started, [self.line(y) for y in range(ROWS)]))

    def enter(self, keys: str) -> None:
        for key in keys:
            self.terminal.type(key)
            self.watch(KEY_SECONDS)
        start = len(self.terminal.output)
        self.terminal.type("\r")
        while PROMPT not in (reply := self.terminal.output[start:]):
            if b"\n$ " in reply:
                raise SystemExit(f"the chat ended:\n{reply.decode(errors='replace')}")
            self.watch(KEY_SECONDS)
        self.watch(PAUSE_SECONDS)


def animate(frames: list[Frame]) -> str:
    """Each state of a line is drawn once, and is visible for its span of the loop."""
    total = frames[-1][0] + LAST_SECONDS
    rows = 1 + max(row for _, lines in frames for row, line in enumerate(lines) if line)
    width, height = round(COLUMNS * CELL_WIDTH) + 2 * MARGIN, rows * LINE_HEIGHT + 2 * MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="14" fill="#f0f6fc">',
        f'<rect width="{width}" height="{height}" rx="8" fill="#151b23"/>',
    ]
    for row in range(rows):
        history = [(start, lines[row]) for start, lines in frames]
        states = [next(run) for _, run in itertools.groupby(history, lambda state: state[1])]
        ends = [start for start, _ in states[1:]] + [total]
        for (start, line), end in zip(states, ends, strict=True):
            if line:
                # A viewer that does not animate shows the last frame.
                parts.append(
                    f'<text x="{MARGIN}" y="{MARGIN + 13 + row * LINE_HEIGHT}" '
                    f'opacity="{int(end == total)}">{line}<animate attributeName="opacity" '
                    f'values="0;1;0" keyTimes="0;{start / total:.4f};{end / total:.4f}" '
                    f'calcMode="discrete" dur="{total:.1f}s" repeatCount="indefinite"/></text>'
                )
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--out", type=Path, default=ROOT / "docs/chat.svg")
    args = parser.parse_args()
    path = f"{args.build.absolute()}:{os.environ['PATH']}"
    # With no place for it, the chat leaves the user's history alone.
    settings = {"PATH": path, "PS1": "$ ", "TERM": "xterm", "XDG_STATE_HOME": os.devnull}
    environment = {key: value for key, value in os.environ.items() if key != "NO_COLOR"} | settings
    with on_terminal(["sh"], environment) as terminal:
        termios.tcsetwinsize(terminal.master, (ROWS, COLUMNS))
        recorder = Recorder(terminal)
        recorder.watch(PAUSE_SECONDS)
        for keys in [COMMAND, *MESSAGES]:
            recorder.enter(keys)
    args.out.write_text(animate(recorder.frames), encoding="utf-8")


if __name__ == "__main__":
    main()
