"""Remakes the README's picture of the web page, from a real conversation: `make screenshot`."""

import argparse
import base64
import json
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/python"))

from browser import Page, open_browser

EARLIER = ["Name three birds that migrate.", "Why is the sky blue?"]
QUESTIONS = [
    "What is the capital of France?",
    "Write a short Python function that tests whether a number is prime.",
]


def converse(page: Page) -> None:
    page.configure(temperature="0", max_tokens="300")
    for question in EARLIER:
        page.ask(question)
        page.find("#new-chat").click()
    for question in QUESTIONS:
        page.ask(question)
    page.expect("#speed", "0 running")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("apus")
    parser.add_argument("model")
    parser.add_argument("out", type=Path, help="a .webp file")
    arguments = parser.parse_args()
    command = [arguments.apus, "serve", "--model", arguments.model, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            events = (json.loads(line) for line in server.stdout or () if line.startswith("{"))
            event = next(events)
            if event["event"] != "ready":
                sys.exit(event["detail"])
            with open_browser() as page:
                page.emulate(1280, 790, scale=1.5)
                page.open(f"http://127.0.0.1:{event['port']}")
                converse(page)
                style = {"format": "webp", "quality": 85}
                picture = page.driver.execute_cdp_cmd("Page.captureScreenshot", style)
        finally:
            server.terminate()
    arguments.out.write_bytes(base64.b64decode(picture["data"]))


if __name__ == "__main__":
    main()
