"""Seeded random expressions and templates.

They are mostly well typed, so that most render, but any operand may be of the wrong type. They
leave out what depends on Python's addresses or on how Jinja2 folds constants.
"""

import re

VARIABLES = {
    "s": "  Grüße, <b>'World'</b> & ΟΔΟΣ ",
    "t": 'a,b,,c\n"d"\te\r\n\nf-g',
    "n": 7,
    "r": -2.5,
    "l": [3, 1, 2, 1],
    "w": ["pear", "Apple", "fig", "apple", ""],
    "d": {"b": 1, "A": "x", "c": [1, {"k": None}], "é": 2.0},
    "m": [{"role": "user", "n": 2}, {"role": "Tool", "n": 1}, {"role": "user", "n": 1, "x": True}],
    "z": None,
}

# Capitals stand for an expression: String, Integer, Float, Boolean, List, Words, Dict, Any.
# K is a small constant, and G a list or a generator. Choices are parted by two spaces.
LEAVES = {
    "S": r"""s  t  ''  'a'  ','  '<&>'  'ß ǆ ﬁ'  "it's"  '\n'  ' 12 '  '1e3'  '0x1f'  '日本語'""",
    "I": "n  0  1  2  3  10  (-1)  (-4)  true",
    "F": "r  0.5  2.0  1e-7  1234567.891  0.125  2.675  0.0  1e16",
    "B": "true  false  z  u",
    "L": "l  []  [1]  (4,5)  range(4)  [0.5,2]",
    "W": "w  []  ['b','a']  ('x',)",
    "D": "d  {}  m[0]  {1:'a',2:none}",
    "K": "0  1  2  3  5  -1  -2  12",
}
RULES = {
    "S": """
        S + S  A ~ A  S * K  A|string  A|tojson  A|tojson(indent=K)  S|upper  S|lower  S|title
        A|tojson(ensure_ascii=B, sort_keys=B, separators=(S, ':'))  S|capitalize  S|trim  S|trim(S)
        A|safe  A|e  A|forceescape  S|replace(S, S)  S|replace(S, A, K)  S.replace(S, S)
        (u or S)[K:]  (u or S)[K:K]  (u or S)[::K]  (u or S)[K:K:K]  S[I]  S|first  S|last
        S|reverse  S.strip()  S.lstrip(S)  S.rstrip(S)  S.title()  S.swapcase()  S.casefold()
        S.join(W)  G|join(S)  m|join(S, attribute='role')  S|center(K)  S.ljust(K, '*')  S.rjust(K)
        S.center(12, '.')  S.zfill(K)  S.expandtabs(K)  S.removeprefix(S)  S.removesuffix(S)
        S|indent  S|indent(K, B, B)  S|indent('> ', blank=B)  S|truncate(9, B, '~', K)  S|urlencode
        S|wordwrap(K, B)  D|urlencode  D|xmlattr  F|filesizeformat(B)  W|min  W|max(B)  W[I]
        '%s and %r' % (A, A)  '%5s|%-5s|%.2s' % (A, A, A)  '%d %04d %+x %#o' % (F, I, I, I)
        '%.2f %8.3e %g %%' % (F, F, F)  '%(b)s' % D  '%s' % A  '<%s>'|safe % A  '%s-%a'|format(A, A)
        '{} {!r}'.format(A, A)  '{1}{0}{k}'.format(A, A, k=A)  '{:>6}|{:*^7}|{:.1}'.format(S, I, S)
        '{:,} {:+.1f} {:.3} {:08.2f}'.format(F, F, F, F)  '{:#b} {:09,d} {:_x}'.format(I, I, I)
        '{0[b]}{{}}{1:{2}}'.format(D, S, K)  ('<{}>'|safe).format(A)  S|default(S, B)
    """,
    "I": """
        I + I  I - I  I * I  I // I  I % I  (u or I) ** 2  -I  +I  I|abs  A|length  A|int
        S|int(K, 16)
        S.find(S)  S.rfind(S, K)  S.index(S)  S.count(S, K, K)  S|wordcount  L|sum  L|max  L[I]
        L.count(I)  L.index(I)  m|sum('n', I)  I|round(K)  G|first  D.get(S, I)
    """,
    "F": """
        F + I  F - F  F * F  I / I  F / F  F // F  F % F  -F  F|abs  A|float  F|round  F|round(K)
        F|round(1, 'ceil')  F|round(2, 'floor')  (u or F) ** K
    """,
    "B": """
        A == A  A != A  I < F  S <= S  L > L  I < I <= I  A in A  S in S  S not in D  I in G  not A
        A is defined  A is none  A is string  A is number  A is integer  A is float  A is mapping
        A is sequence  A is iterable  A is boolean  A is true  A is not false  A is callable
        A is escaped  I is odd  F is even  I is divisibleby I  S is lower  S is upper  A is in L
        A is sameas none  I is ge I  S.startswith(S)  S.endswith((S, S))  S.startswith(S, K, K)
        S.isdigit()  S.isalpha()  S.isspace()  S.istitle()  S.isalnum()
    """,
    "L": """
        [A, A]  (A, A)  L + L  L * K  (u or L)[K:]  (u or L)[K:K:K]  G|list  L|sort(B)
        range(K, K, K)
        D|dictsort  D|dictsort(B, 'value', B)  D.items()  D.values()  m|sort(attribute='n,role')
        m|groupby('role', case_sensitive=B)  m|groupby('x', default=0)|map(attribute='list')|list
    """,
    "W": """
        [S, S]  S.split()  S.split(S)  S.split(none, K)  S.rsplit(S, K)  S.rsplit(maxsplit=K)
        S|list
        S.splitlines()  S.splitlines(true)  S.partition(S)  S.rpartition(S)  W|sort(B, B)  W + W
        D.keys()  W|map('upper')|list
    """,
    "G": """
        L  W  D  S  L|reverse  G|select  G|reject('odd')  G|select('in', L)  G|unique  W|unique(B)
        G|map('string')  G|map('default', A, true)  m|map(attribute='x', default=I)  D|items
        m|selectattr('role', '==', 'user')  m|rejectattr('x')  G|batch(2, I)  G|slice(3, S)
    """,
    "D": "{S: A, S: A}  {I: A, F: A}  dict(D, k=A)  dict(D.items())  m[K]  dict.fromkeys(W, I)",
    "A": "S  S  I  F  B  L  W  D  A if A else A  A if A  A or A  A and A  D[A]  D.b  A.c  A|d(A)",
}


def choices(table):
    return {kind: re.split(r"\s{2,}", text.strip()) for kind, text in table.items()}


LEAF_CHOICES, RULE_CHOICES = choices(LEAVES), choices(RULES)


def expression(rng, kind="A", depth=3):
    if kind != "K" and rng.random() < 0.03:
        kind = "A"
    if kind == "K" or (kind in LEAVES and (depth <= 0 or rng.random() < 0.2)):
        return rng.choice(LEAF_CHOICES[kind])
    if depth <= 0:
        return expression(rng, rng.choice("SIFBLWD" if kind == "A" else "LW"), 0)
    rule = rng.choice(RULE_CHOICES[kind])
    inner = depth - (len(rule) > 1)
    text = re.sub(r"\b[SIFBLWDAKG]\b", lambda found: expression(rng, found[0], inner), rule)
    return f"({text})"


NAMES = ["a", "b", "n", "s"]
TEXTS = ["x", " ", "\n", "  \n  ", "y\n", "\t", " z ", "\n\n", "\u00a0", "\r\n", "}"]


class TemplateWriter:
    """Statements over a few shared names, to exercise scoping and white space control."""

    def __init__(self, rng):
        self.rng = rng

    def tag(self, text, opener="{%", closer="%}"):
        before, after = self.rng.choices(["", "-", "+"], [6, 2, 1], k=2)
        after = "" if (after, closer) == ("+", "}}") else after
        return f"{opener}{before} {text} {after}{closer}{self.rng.choice(['', *TEXTS])}"

    def value(self, in_loop):
        a, b = self.rng.choices(NAMES, k=2)
        values = [a, a, f"{a} ~ {b}", f"{a} is defined", "ns.v", "ns.v ~ 'v'", "1", "'c'", f"[{a}]"]
        if in_loop:
            fields = "index index0 revindex revindex0 first last length previtem nextitem depth"
            values += [f"loop.{field}" for field in self.rng.sample(fields.split(), 4)]
            values += ["loop.cycle(1, 2)", f"loop.changed({a})"]
        return self.rng.choice(values)

    def block(self, opening, depth, in_loop, *middles):
        parts = [self.tag(text) + self.body(depth - 1, in_loop) for text in (opening, *middles)]
        return "".join(parts) + self.tag("end" + opening.split()[0])

    def statement(self, depth, in_loop):
        rng = self.rng
        a, b = rng.sample(NAMES, 2)
        value, other = self.value(in_loop), self.value(in_loop)
        source = rng.choice(["l", "[]", "'ab'", "w|select", "l if ns.v|string|length < 3", "u"])
        arguments = rng.choice(["", value, f"{value}, {other}", f"b={value}"])
        simple = [
            lambda: self.tag(value, "{{", "}}"),
            lambda: self.tag(a, "{{", "}}"),
            lambda: self.tag(f"f({arguments})" if depth == 3 else value, "{{", "}}"),
            lambda: self.tag(f"set {a} = {value}"),
            lambda: self.tag(f"set {a}, {b} = {value}, {other}"),
            lambda: self.tag(f"set ns.v = ({value}|string)[:9]"),
            lambda: self.tag("note", "{#", "#}"),
            lambda: self.tag(rng.choice(["break", "continue"])) if in_loop else "",
        ]
        nested = [
            lambda: self.block(f"if {value}", depth, in_loop),
            lambda: self.block(f"if {value}", depth, in_loop, f"elif {other}", "else"),
            lambda: self.block(f"for {a} in {source}", depth, True),
            lambda: self.block(f"for {a}, {b} in d|items if {b} != 1", depth, True),
            lambda: self.block(f"for {a} in {source}", depth, in_loop, "else"),
            lambda: self.block(f"set {a}{rng.choice(['', '|trim'])}", depth, in_loop),
            lambda: self.block("filter upper", depth, in_loop),
            lambda: self.block(f"with {a} = {value}, {b} = {other}", depth, in_loop),
            lambda: self.block(f"macro f(a, b={self.value(False)})", depth, False),
            lambda: self.block(f"call ({a}) twice({value})", depth, False),
            lambda: self.block("generation", depth, False),
            lambda: self.tag("raw").replace("+%", "%") + "{{ a }} " + self.tag("endraw"),
        ]
        return rng.choice(simple + nested if depth > 0 else simple)()

    def body(self, depth, in_loop):
        return "".join(self.statement(depth, in_loop) for _ in range(self.rng.randint(1, 4)))

    def template(self):
        return (
            "{% set ns = namespace(v='') %}{% macro f(a, b) %}{{ a }}{{ n }}{% endmacro %}"
            "{% macro twice(v) %}{{ caller(v) }}{{ caller(s) }}{% endmacro %}" + self.body(3, False)
        )
