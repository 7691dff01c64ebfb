"""The Jinja interpreter: its language beside Jinja2's, origins, errors and limits."""

import random
import re
import unicodedata
from pathlib import Path

import pytest
from jinja_generator import VARIABLES, TemplateWriter, expression
from jinja_oracle import difference, render_in_jinja2, run_driver, run_one, trusted_text

ERROR_INVALID, ERROR_MEMORY = 1, 5
# Python prints an address for these, and has integers of any size.
BEYOND_APUS = re.compile(r" at 0x|past 64 bits", re.IGNORECASE)


def disagreements(build, sources, variables=VARIABLES):
    """Where Apus and Jinja2 differ, and for how many sources Jinja2 gave text."""
    answers = run_driver(build, [{"source": source, "cases": [variables]} for source in sources])
    faults, rendered = [], 0
    for source, (answer,) in zip(sources, answers, strict=True):
        (expected,) = render_in_jinja2(source, [variables])
        rendered += isinstance(expected, str)
        fault = difference(expected, answer)
        if fault and not BEYOND_APUS.search(f"{expected} {answer.get('error')}"):
            faults.append(f"{source!r}\n    {fault}")
    return "\n".join(sorted(faults, key=len)[:20]), rendered


def read_cases(name):
    lines = (Path(__file__).parent / "jinja_cases" / name).read_text().splitlines()
    return [line.replace("⏎", "\n") for line in lines if line and not line.startswith("#")]


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_language(build):
    sources = read_cases("renders.txt")
    answers = run_driver(build, [{"source": source, "cases": [VARIABLES]} for source in sources])
    assert [answer for (answer,) in answers if "error" in answer] == []
    assert disagreements(build, sources) == ("", len(sources))


def test_what_jinja2_refuses_is_refused(build):
    assert disagreements(build, read_cases("fails.txt")) == ("", 0)


def test_random_expressions(build):
    rng = random.Random(0)
    sources = [f"{{{{ [{expression(rng, depth=rng.randint(1, 3))}] }}}}" for _ in range(2000)]
    faults, rendered = disagreements(build, sources)
    assert not faults, faults
    assert rendered > len(sources) / 2


def test_random_templates(build):
    writer = TemplateWriter(random.Random(0))
    sources = [writer.template() for _ in range(200)]
    faults, rendered = disagreements(build, sources)
    assert not faults, faults
    assert rendered > len(sources) / 2


def test_damaged_templates_render_or_name_a_line(build):
    rng = random.Random(0)
    jobs = []
    for source in read_cases("renders.txt") * 20:
        start = rng.randrange(len(source))
        patch = rng.choice(["", source[rng.randrange(len(source)) :][:9], *"{%}#'\\(|.-\0é"])
        damaged = source[:start] + patch + source[start + rng.choice([0, 1, 3, 999]) :]
        jobs.append({"source": damaged, "cases": [VARIABLES], "steps": 10**6})
    for (answer,) in run_driver(build, jobs):
        assert "text" in answer or re.match(r"line \d+: .", answer["error"])


PLAIN_CATEGORIES = ("Lo", "So", "Sm", "Co", "Mn", "Mc", "Po")  # Large, so only sampled.


@pytest.mark.plain_only
def test_unicode_classes_and_cases(build):
    characters = [chr(code) for code in range(0x20000)]
    rng = random.Random(0)
    chosen = [
        character
        for character in characters
        if unicodedata.category(character) not in ("Cn", "Cs")
        and (unicodedata.category(character) not in PLAIN_CATEGORIES or rng.random() < 0.02)
        # Unicode 15 made these lower case, and Python 3.11 has Unicode 14.
        and character not in "\u10fc\ua7f2\ua7f3\ua7f4\uab69"
    ]
    methods = "upper lower title swapcase casefold strip splitlines islower isupper istitle isalpha"
    methods += " isalnum isdigit isdecimal isspace isprintable"
    calls = [f"c.{method}()" for method in methods.split()] + ["c|int(-1)", "('aΣ' ~ c).lower()"]
    sources = [f"{{% for c in text %}}{{{{ [c, {call}] }}}}{{% endfor %}}" for call in calls]
    assert disagreements(build, sources, {"text": "".join(chosen)}) == ("", len(sources))


def test_no_operation_launders_text(build):
    """The templates here never spell these characters, so each must be from a variable."""
    secret = "q¿§ж"
    variables = {
        **{"s": " Q¿, <ж>\n'§' ", "t": "q,¿\tЖ", "w": ["q", "¿", "ж§"], "n": 7, "r": 2.5, "l": [1]},
        **{"d": {"b": "q", "Ж": ["¿"]}, "m": [{"role": "q", "n": 2, "§": 1}], "z": None},
    }
    rng = random.Random(0)
    sources = [f"{{{{ {expression(rng, rng.choice('SSSWDL'))} }}}}" for _ in range(6000)]
    answers = run_driver(build, [{"source": source, "cases": [variables]} for source in sources])
    carried = 0
    for source, (answer,) in zip(sources, answers, strict=True):
        if "text" in answer:
            assert not set(trusted_text(answer).lower()) & set(secret), source
            carried += bool(set(answer["text"].lower()) & set(secret))
    assert carried > 1000


@pytest.mark.parametrize(
    "operation",
    [
        *(f"x|{name}" for name in ("tojson(true)", "e", "urlencode", "title", "join", "reverse")),
        *(f"x.{name}()" for name in ("upper", "casefold", "swapcase", "expandtabs", "format")),
        "x.partition('<')[1]",
        "x|indent(0)",
        "'%a' % x",
        "x % ()",
        "strftime_now(x)",
        "strftime_now(y[0])",
        "y|tojson(indent=2)",
        "y|string",
        "y[1]|first",
        "'%c' % y[2]",
        "'{:c}'.format(y[2] + 1)",
        "y[3]|int",
        "y[0] ~ y[2] ~ y[4]",
    ],
)
def test_what_is_made_from_a_variable_is_wholly_its(build, operation):
    variables = {"x": '<|ß"\t🦆\n|>', "y": ["%Y", {"<k>": None}, 60, "12", True]}
    answer = run_one(build, source=f"A{{{{ {operation} }}}}B", cases=[variables])
    assert re.fullmatch("A\0+B", trusted_text(answer))


def test_origins_are_exact_and_comparisons_ignore_them(build):
    source = "{{ ('<' ~ x ~ '>' ~ y).replace('b', '-').upper() }}{{ {'ab': 1}[x] }}{{ x == 'ab' }}"
    answer = run_one(build, source=source, cases=[{"x": "ab", "y": "ßc"}])
    assert answer == {"text": "<A->SSC1True", "spans": [[1, 2, 1], [4, 7, 2]]}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("a\n{{ u.x }}", "line 2: 'u' is undefined"),
        ("{{ {}.a\n+ 1 }}", "line 2: the attribute 'a' is undefined"),
        ("{% macro f() %}\n{{ 1 + 'a' }}\n{% endmacro %}{{ f() }}", "line 2: cannot compute int +"),
        ("{#\n\n#}{{ raise_exception('Roles must alternate') }}", "line 3: Roles must alternate"),
        ("\r\n{{ [].append(1) }}", "line 2: 'append' is not allowed"),
        ("{% for a in b %}\n{% endif %}", "line 2: expected 'endfor', not 'endif'"),
        ("\n\n{{ 1|nothing }}", "line 3: there is no filter named 'nothing'"),
        ("{% include 'other.jinja' %}", "line 1: a template cannot load other files"),
        ("{{ 2 ** 64 }}", "line 1: arithmetic on integers past 64 bits"),
    ],
)
def test_errors_give_the_line_and_the_cause(build, source, message):
    assert run_one(build, source=source)["error"].startswith(message)


def repeated(body, start="''", count=100000, result="ns.v|length"):
    return (
        f"{{% set ns = namespace(v={start}) %}}{{% for i in range({count}) %}}"
        f"{{% set ns.v = {body} %}}{{% endfor %}}{{{{ {result} }}}}"
    )


SMALL = {"steps": 10**7, "string_size": 2**22, "memory": 2**25}
TOO_DEEP = "nested too deeply"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "steps"),
        (repeated("('a' * 99999).count('b')"), "steps"),
        (repeated("[ns.v, ns.v]", count=60, result="ns.v == ns.v[:]"), "steps"),
        (repeated("ns.v ~ ns.v", "'a'"), "4 MiB of text"),
        ("{% for a in range(99) %}{{ 'abcdefghij' * 9999 }}{% endfor %}", "4 MiB of text"),
        ("{{ 'a' * 10 ** 18 }}", "4 MiB of text"),
        ("{{ '%2000000000s' % 1 }}", "4 MiB of text"),
        (repeated("ns.v + ns.v", "[1]"), "32 MiB of working memory"),
        ("{{ range(100001) }}", "at most 100000 items"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nested"),
        ("{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}", "nested"),
        (repeated("[ns.v]", count=20000, result="ns.v"), TOO_DEEP),
        (repeated("[ns.v]", count=20000, result="ns.v|tojson"), TOO_DEEP),
        (repeated("{1: ns.v}", count=20000, result="ns.v == ns.v[1]"), TOO_DEEP),
        (repeated("(ns.v,)", count=50000, result="{ns.v: 1}"), TOO_DEEP),
        (repeated("ns.v|select", "[1]", count=20000, result="ns.v|list"), TOO_DEEP),
        ("{{ " + "(" * 50000, TOO_DEEP),
        ("{{ " + "-" * 50000 + "1 }}", TOO_DEEP),
        ("{{ " + "not " * 50000 + "1 }}", TOO_DEEP),
        ("{{ " + "1 if 1 else " * 50000 + "1 }}", TOO_DEEP),
        ("{{ 1" + "+1" * 50000 + " }}", TOO_DEEP),
        ("{% if 1 %}" * 50000, TOO_DEEP),
        ("a" * (2**20 + 1), "at most 1024 KiB"),
    ],
    ids=lambda value: value[-40:],
)
def test_limits(build, source, words):
    answer = run_one(build, source=source, **SMALL)
    assert answer["code"] == ERROR_INVALID and words in answer["error"]


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (repeated("ns.v + 'abcde' + 'fghij'"), "1000000"),
        (repeated("ns.v + [i]", "[]"), "100000"),
        (repeated("'abcdefghij' * 2 + ns.v", count=2000), "40000"),
        ("{% set s = 'é' * 50000 %}" + repeated("s[i] ~ s|length", count=50000), "6"),
        ("{% if 0 %}" + "{% elif 0 %}" * 20000 + "{% else %}last{% endif %}", "last"),
        ("{% macro f(n) %}{{ f(n - 1) if n else 0 }}{% endmacro %}{{ f(100) }}", "0"),
    ],
    ids=lambda value: value[-40:],
)
def test_long_work_takes_few_steps_and_little_memory(build, source, text):
    assert run_one(build, source=source, **SMALL).get("text") == text


def test_a_budget_that_runs_out_is_reported_and_nothing_leaks(build):
    source = repeated("ns.v + [i|string * 99]", "[]", count=300, result="ns.v|tojson|length")
    jobs = [{"source": source, "budget": size} for size in range(0, 2**21, 30011)]
    outcomes = {answer.get("text") or answer["code"] for (answer,) in run_driver(build, jobs)}
    assert outcomes == {ERROR_MEMORY, *render_in_jinja2(source, [{}])}
