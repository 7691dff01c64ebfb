"""Runs a program on a pseudo-terminal, as a user at a keyboard would."""

import os
import pty
import re
import select
import subprocess
import termios
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import pyte

PATIENCE = 180
ROWS, COLUMNS = 24, 80
PROMPT = rb">>> "


class Terminal:
    """`output` is all that the program wrote, and `screen()` what that looks like."""

    def __init__(self, master: int, process: subprocess.Popen[bytes]) -> None:
        self.master = master
        self.process = process
        self.output = b""
        self.seen = 0

    def read(self, seconds: float) -> bytes:
        """Raises OSError once the program has closed the terminal."""
        is_ready = select.select([self.master], [], [], seconds)[0]
        piece = os.read(self.master, 65536) if is_ready else b""
        self.output += piece
        return piece

    def type(self, keys: str) -> None:
        unsent = keys.encode()
        while unsent:
            unsent = unsent[os.write(self.master, unsent[:1024]) :]
            self.read(0)

    def expect(self, pattern: bytes) -> bytes:
        """Waits for the pattern, and gives what came since the last one, up to its end."""
        deadline = time.monotonic() + PATIENCE
        while not (match := re.search(pattern, self.output[self.seen :])):
            assert time.monotonic() < deadline, (pattern, self.output[self.seen :])
            self.read(1)
        start, self.seen = self.seen, self.seen + match.end()
        return self.output[start : self.seen]

    def enter(self, keys: str) -> str:
        """Types a message or a command, and gives what is shown until the next prompt."""
        self.type(keys + "\r")
        return self.expect(rb"\r\n\r\n" + PROMPT).decode()

    def screen(self) -> list[str]:
        screen = pyte.Screen(COLUMNS, ROWS)
        pyte.ByteStream(screen).feed(self.output)
        return [line.rstrip() for line in screen.display]

    def wait(self) -> int:
        try:
            while self.read(PATIENCE):
                pass
        except OSError:
            pass
        return self.process.wait(PATIENCE)


@contextmanager
def on_terminal(words: Sequence[object], environment: Mapping[str, str]) -> Iterator[Terminal]:
    master, slave = pty.openpty()
    termios.tcsetwinsize(slave, (ROWS, COLUMNS))
    # Only a session's own terminal turns Ctrl-C into a signal.
    command = ["setsid", "--ctty", *map(str, words)]
    process = subprocess.Popen(
        command, stdin=slave, stdout=slave, stderr=slave, env={"TERM": "xterm", **environment}
    )
    os.close(slave)
    terminal = Terminal(master, process)
    try:
        yield terminal
    except BaseException:
        print(terminal.output[-4000:])
        raise
    finally:
        with process:
            process.kill()
        os.close(master)
