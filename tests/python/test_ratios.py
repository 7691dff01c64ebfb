"""The table and chart that the comparison scripts write."""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from commands import attempt, succeed

SCRIPT = Path(__file__).resolve().parents[2] / "bench/ratios.py"
RATES = {
    ("Prefill", "Apus"): [290, 300, 350],
    ("Prefill", "lucky"): [50, 60, 900],
    ("Prefill", "steady"): [100, 100, 100],
    ("Decode <8>", "Apus"): [15],
    ("Decode <8>", "lucky"): [20],
    ("Alone", "Apus"): [1],
}


def line(case, program, rate, version=1):
    fields = {"model": "m", "case": case, "program": program, "tokens_per_second": rate}
    return json.dumps({"format": "apus-comparison", "version": version} | fields) + "\n"


def test_a_ratio_is_of_medians_and_to_the_fastest_peer(tmp_path):
    results, chart = tmp_path / "results.jsonl", tmp_path / "chart.svg"
    results.write_text("".join(line(*key, rate) for key, rates in RATES.items() for rate in rates))
    assert succeed(sys.executable, SCRIPT, results, "--chart", chart).stdout.splitlines()[2:] == [
        "| Prefill | 300 / 100<sup>1</sup> = 3.00 ±10% |",
        "| Decode <8> | 15.0 / 20.0<sup>2</sup> = 0.75 |",
        "",
        "Tokens a second of Apus and of the fastest peer (1: steady; 2: lucky).",
    ]
    *_, prefill, decode = ElementTree.parse(chart).findall("{*}rect")
    assert float(prefill.get("width")) == pytest.approx(4 * float(decode.get("width")))


def test_another_version_is_refused(tmp_path):
    (results := tmp_path / "results.jsonl").write_text(line("a", "Apus", 1, version=2))
    result = attempt(sys.executable, SCRIPT, results)
    assert result.returncode == 1 and "results.jsonl:1 is not apus-comparison" in result.stderr
