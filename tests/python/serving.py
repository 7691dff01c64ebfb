"""Starts `apus serve` on a free loopback port for the length of a test."""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

PATIENCE = 180  # Seconds: a sanitizer build on a busy machine is slow to load a model.

TINY_CONFIG = {
    "model_type": "llama",
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "vocab_size": 320,
    "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "tie_word_embeddings": False,
}
# In a synthetic checkpoint ids 0 to 255 are the bytes, and these follow.
END_OF_TEXT, START_OF_TURN, END_OF_TURN = 256, 257, 258


def write_tiny_model(apus, parent):
    """A checkpoint of random weights, in a new folder under `parent`."""
    config, folder = parent / "tiny.json", parent / "tiny"
    config.write_text(json.dumps(TINY_CONFIG))
    subprocess.run([apus, "synth", config, "--bits", "8", "--out", folder], check=True)
    return folder


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Server:
    """A running server: its `url`, its `process` and its `log()`."""

    def __init__(self, process, log_path):
        self.process = process
        self.log_path = log_path
        self.url = None

    def log(self):
        return self.log_path.read_text(errors="replace")

    def memory(self, field):
        """Bytes of the process, as Linux counts them: "VmRSS" now, or "VmHWM" at most."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+) kB", status)[1]) * 1024

    def processor_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rsplit(")", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def wait_for_log(self, pattern, after=0):
        """`after` is how many characters of the log to pass over."""
        deadline = time.monotonic() + PATIENCE
        while True:
            ended = self.process.poll() is not None
            if match := re.search(pattern, self.log()[after:]):
                return match
            assert not ended, f"the server exited with {self.process.returncode}:\n{self.log()}"
            assert time.monotonic() < deadline, f"no {pattern!r} in the log:\n{self.log()}"
            time.sleep(0.01)


@contextmanager
def start_server(apus, model, *flags, status=0, **options):
    """Yields a Server. It must then exit with `status` on SIGTERM, so a leak fails the test.

    `model` and `status` may be None, and `options` are for Popen.
    """
    words = (apus, "serve", *(("--model", model) if model else ()), "--port", 0, *flags)
    with tempfile.NamedTemporaryFile() as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        process = subprocess.Popen([str(word) for word in words], **streams | options)
        server = Server(process, Path(log.name))
        try:
            server.url = server.wait_for_log(r"listening on (http://\S+)\n")[1]
            yield server
            process.send_signal(signal.SIGTERM)
            assert status in (process.wait(PATIENCE), None), server.log()
        except BaseException:
            print(server.log()[-4000:])
            raise
        finally:
            with process:
                process.kill()


@contextmanager
def serve(apus, model, *flags):
    """Yields the server's address, as in "http://127.0.0.1:40000"."""
    with start_server(apus, model, *flags) as server:
        yield server.url
