"""Starts `apus serve` on a free loopback port for the length of a test."""

import re
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

PATIENCE = 180  # Seconds: a sanitizer build on a busy machine is slow to load a model.


class Server:
    """A running server: its `url`, its `process` and its `log()`."""

    def __init__(self, process, log_path):
        self.process = process
        self.log_path = log_path
        self.url = None

    def log(self):
        return self.log_path.read_text(errors="replace")

    def wait_for_log(self, pattern):
        deadline = time.monotonic() + PATIENCE
        while True:
            ended = self.process.poll() is not None
            if match := re.search(pattern, self.log()):
                return match
            assert not ended, f"the server exited with {self.process.returncode}:\n{self.log()}"
            assert time.monotonic() < deadline, f"no {pattern!r} in the log:\n{self.log()}"
            time.sleep(0.01)


@contextmanager
def start_server(apus, model, *flags):
    """Yields a Server. It must then exit with 0 on SIGTERM, so a leak fails the test."""
    command = [str(word) for word in (apus, "serve", "--model", model, "--port", 0, *flags)]
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        server = Server(process, Path(log.name))
        try:
            server.url = server.wait_for_log(r"listening on (http://\S+)\n")[1]
            yield server
            process.send_signal(signal.SIGTERM)
            assert process.wait(PATIENCE) == 0, server.log()
        except BaseException:
            print(server.log()[-4000:])
            raise
        finally:
            process.kill()
            process.wait()


@contextmanager
def serve(apus, model, *flags):
    """Yields the server's address, as in "http://127.0.0.1:40000"."""
    with start_server(apus, model, *flags) as server:
        yield server.url
