"""Varied JSON schemas, each with values that are valid under it and that a reply may be."""

import datetime
import enum
import random
import uuid
from typing import Annotated, Literal

from pydantic import BaseModel, Field


def record(required=None, **properties):
    keys = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": keys}


def typed(name, **keywords):
    return {"type": name, **keywords}


class Color(enum.Enum):
    RED = "red"
    GREEN = "green"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=0, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    weight: float = Field(gt=0, lt=150.5)


class Owner(BaseModel):
    id: uuid.UUID
    name: str = Field(min_length=2, max_length=12, pattern=r"^[A-Z][a-z]+$")
    born: datetime.date | None = None
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = Field(max_length=3)
    place: tuple[float, str]
    colors: set[Color]
    scores: dict[str, int] = {}
    heir: "Owner | None" = None


OWNER = Owner(
    id=uuid.UUID(int=7),
    name="Ada",
    born=datetime.date(2000, 2, 29),
    pets=[Cat(kind="cat", lives=9), Dog(kind="dog", weight=0.25)],
    place=(1.5, "é\n"),
    colors={Color.GREEN},
    scores={"a": -1},
).model_dump(mode="json")

STRING, INTEGER, NUMBER = typed("string"), typed("integer"), typed("number")
SAFE = 2**53 - 1
ZOD_EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@"
    r"([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
)
ZOD = record(
    ["mail", "age", "pair", "tags"],
    mail=typed("string", format="email", pattern=ZOD_EMAIL, maxLength=30),
    age=typed("integer", exclusiveMinimum=0, maximum=SAFE),
    pair=typed("array", items=[STRING, typed("boolean")], minItems=2, maxItems=2),
    tags=typed("object", propertyNames={"enum": ["x", "y"]}, additionalProperties=NUMBER),
    note={"anyOf": [{"not": {}}, typed(["string", "null"])]},
) | {"additionalProperties": False, "$schema": "http://json-schema.org/draft-07/schema#"}


def operation(sign):
    return record(left={"$ref": "#"}, sign={"const": sign}, right={"$ref": "#"})


def nested_sum(depth):
    return {"left": nested_sum(depth - 1), "sign": "-", "right": 1} if depth else 0


SUMS = {"anyOf": [INTEGER, operation("+"), operation("-")]}
LEAVES = [
    (STRING, ["", 'a"b\\c/\n\t\x00\x1f', "naïve 日本語 🐦", "<b> & </b>"]),
    (typed("string", minLength=3, maxLength=5), ["abc", "é🐦\n\\x"]),
    (typed("string", maxLength=0), [""]),
    (typed("string", maxLength=524288), ["word " * 400]),
    (typed("string", pattern=r"^\d{3}-[A-Z]{2}$"), ["007-XY"]),
    (typed("string", pattern="b+c", maxLength=6), ["abbcd"]),
    (typed("string", pattern="^(ab)*$", minLength=3, maxLength=7), ["abab", "ababab"]),
    (typed("string", pattern=r'^["\\\n]{1,3}$|^x'), ['"\\\n', "xyz"]),
    (typed("string", pattern=r"^[^\s\d]\W\S?[α-ω\u4e00-\u9fff]+?.$"), ["a-λ日!"]),
    (typed("string", pattern=r"^(?=.*\d)(?!.*a)\w{2,4}$"), ["b1"]),
    (typed("string", format="date-time"), ["2024-02-29T23:59:00.5+01:00"]),
    (typed("string", format="ipv4"), ["192.0.2.255"]),
    (typed("string", format="ipv6"), ["2001:db8::1"]),
    (typed("string", format="date"), ["1999-12-31"]),
    (INTEGER, [0, -1, 2**63]),
    (typed("integer", minimum=-SAFE, maximum=SAFE), [-SAFE, SAFE]),
    (typed("integer", minimum=7, exclusiveMaximum=103), [7, 99, 102]),
    (typed("integer", minimum=-20.5, maximum=-3.5), [-20, -4]),
    (typed("integer", multipleOf=15, minimum=1, maximum=1000), [15, 990]),
    (NUMBER, [0, -0.5, 1e-07, 1.2345678901234567e30]),
    (typed("number", exclusiveMinimum=0, maximum=1), [0.001, 1, 1.0]),
    (typed("number", exclusiveMinimum=-0.25, exclusiveMaximum=0.1), [-0.24, 0, 0.0999]),
    (typed("number", minimum=1e21), [10**21]),
    (typed(["boolean", "null"]), [True, False, None]),
    ({"enum": ["a", "ab", 1, 12, None, [1, {"k": "v"}], {}]}, ["ab", 1, [1, {"k": "v"}], {}]),
    (typed("string", enum=["one", "three", 3], maxLength=3), ["one"]),
    ({"const": 'say "é"'}, ['say "é"']),
    ({"const": None}, [None]),
    ({"allOf": [typed("number", minimum=3), typed("integer", maximum=5)]}, [3, 5]),
    ({"oneOf": [STRING, typed("integer", maximum=5), typed("null")]}, ["", 5, None]),
    (typed("array", items={"enum": [1, 2, 3, 1.0]}, uniqueItems=True, minItems=2), [[3, 1]]),
    (typed("array", prefixItems=[INTEGER, STRING], items=False), [[], [1], [1, ""]]),
    (typed("object"), [{}, {"a": [1, {"b": None}], "": "x"}]),
    (record([], a=INTEGER) | {"additionalProperties": STRING}, [{"a": 1, "ab": "x", "b": ""}]),
    (
        record([], a=INTEGER, b=INTEGER, c=False, d=INTEGER) | {"minProperties": 2},
        [{"a": 1, "d": 2}],
    ),
    (record(["c"], a=INTEGER, b=INTEGER, c=INTEGER) | {"maxProperties": 2}, [{"b": 1, "c": 2}]),
    (typed("object", patternProperties={"^n": INTEGER}, additionalProperties=False), [{"n1": 1}]),
    ({"oneOf": [record(a=INTEGER), record(b=INTEGER)]}, [{"a": 1}, {"b": 2}]),
    (
        record([], a=INTEGER, b=STRING) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"a": 1}, {"b": ""}],
    ),
    ({}, [1, "a", [[]], None]),
]
# These refer to their own root.
WHOLES = [
    (Owner.model_json_schema(), [OWNER, OWNER | {"heir": OWNER}]),
    (ZOD, [{"mail": "a.b@example.org", "age": 1, "pair": ["", True], "tags": {"y": 2}}]),
    (SUMS, [nested_sum(3)]),
    (record(["v"], v=INTEGER, next={"$ref": "#"}), [{"v": 1, "next": {"v": 2}}]),
    ({"$ref": "#/$defs/a~1b%20c", "$defs": {"a/b c": STRING}, "maxLength": 1}, ["x"]),
]


def compose(rng, depth):
    """A random schema around the leaves, and values for it."""
    kind = rng.choice(["object", "object", "array", "anyOf", "leaf"]) if depth else "leaf"
    if kind == "leaf":
        return rng.choice(LEAVES)
    parts = [compose(rng, depth - 1) for _ in range(rng.randint(1, 3))]
    if kind == "anyOf":
        return {"anyOf": [part for part, _ in parts]}, [rng.choice(values) for _, values in parts]
    if kind == "array":
        least = rng.randint(0, 2)
        most = least + rng.randint(0, 2)
        items, values = parts[0]
        schema = typed("array", items=items, minItems=least, maxItems=most)
        return schema, [rng.choices(values, k=count) for count in (least, most)]
    named = dict(zip(rng.sample(["id", "name", "n", "größe", "items"], 3), parts, strict=False))
    required = [key for key in named if rng.random() < 0.6]
    values = [{key: rng.choice(named[key][1]) for key in keys} for keys in (required, named)]
    return record(required, **{key: part for key, (part, _) in named.items()}), values


def varied_cases(count):
    """So many distinct pairs of a schema and values."""
    rng = random.Random(1)
    cases = {repr(case[0]): case for case in LEAVES + WHOLES}
    while len(cases) < count:
        case = compose(rng, 3)
        cases.setdefault(repr(case[0]), case)
    return list(cases.values())
