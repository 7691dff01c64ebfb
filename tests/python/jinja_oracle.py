"""Jinja2, set up as transformers sets it up, and the driver that renders the same in Apus."""

import json
import subprocess
from datetime import datetime

import jinja2
import jinja2.ext
import jinja2.sandbox

NOW = 1709647629  # A Tuesday in March 2024.


class Generation(jinja2.ext.Extension):
    tags = {"generation"}

    def parse(self, parser):
        next(parser.stream)
        body = parser.parse_statements(["name:endgeneration"], drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("run"), [], [], body)

    def run(self, caller):
        return caller()


def check_public(names):
    if any(isinstance(name, str) and name.startswith("_") for name in names):
        raise jinja2.sandbox.SecurityError("a private name")


class Namespace(jinja2.utils.Namespace):
    def __init__(self, /, *args, **kwargs):
        attributes = dict(*args, **kwargs)
        check_public(attributes)
        super().__init__(attributes)

    def __setitem__(self, name, value):
        check_public([name])
        super().__setitem__(name, value)


def raise_exception(message):
    raise jinja2.TemplateError(message)


def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    options = {"indent": indent, "separators": separators, "sort_keys": sort_keys}
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


ENVIRONMENT = jinja2.sandbox.ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[Generation, jinja2.ext.loopcontrols]
)
ENVIRONMENT.filters["tojson"] = tojson
ENVIRONMENT.globals.update(
    raise_exception=raise_exception,
    namespace=Namespace,
    strftime_now=lambda format: datetime.fromtimestamp(NOW).strftime(format),
)


def attempt(function, /, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return error


def render_in_jinja2(source, cases):
    """For each dict of variables, the text or the exception."""
    template = attempt(ENVIRONMENT.from_string, source)
    if isinstance(template, Exception):
        return [template] * len(cases)
    return [attempt(template.render, variables) for variables in cases]


def run_driver(build, jobs):
    lines = "".join(json.dumps({"now": NOW, "cases": [{}], **job}) + "\n" for job in jobs)
    driver = build / "tests" / "jinja_driver"
    result = subprocess.run([driver], input=lines.encode(), capture_output=True)
    answers = result.stdout.splitlines()
    assert result.returncode == 0, f"{result.stderr.decode()}\n{str(jobs[len(answers) :][:1]):.999}"
    return [json.loads(line) for line in answers]


def run_one(build, **job):
    return run_driver(build, [job])[0][0]


def difference(expected, answer):
    """How Apus's answer differs from Jinja2's, or None."""
    text = answer.get("text")
    if isinstance(expected, Exception):
        return None if text is None else f"Jinja2 raises {expected!r}; Apus gives {text!r:.200}"
    if text is None:
        return f"Jinja2 gives {expected!r:.200}; Apus fails: {answer['error']}"
    if text == expected:
        return None
    pairs = enumerate(zip(text, expected, strict=False))
    at = next((i for i, (a, b) in pairs if a != b), min(len(text), len(expected)))
    near = slice(max(at - 40, 0), at + 40)
    return f"Jinja2 gives {expected[near]!r}; Apus gives {text[near]!r}"


def trusted_text(answer):
    """The output with a NUL for each byte that is not the template's."""
    data = bytearray(answer["text"].encode())
    for start, end, _ in answer["spans"]:
        data[start:end] = bytes(end - start)
    return data.decode()
