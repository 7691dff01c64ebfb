"""Prints src/text/tokenizer/unicode_tables.c by asking `tokenizers` about every character.

That library draws on several versions of Unicode, none of them that of PCRE2 or utf8proc.
"""

import unicodedata
from collections.abc import Iterable

import tokenizers
from tokenizers import Regex, normalizers, pre_tokenizers

# What the oldest supported PCRE2 knows. The "recent" tables hold the changes since.
BASE_VERSION = "14.0.0"
CATEGORIES = "Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Zs Zl Zp Cf"
# Planes 4 to 13 are empty, and 15 and 16 are private.
CODES = [*range(0xD800), *range(0xE000, 0x40000), *range(0xE0000, 0xE1000)]
CHARACTERS = [chr(code) for code in CODES]


def runs(characters: Iterable[str]) -> list[tuple[int, int]]:
    found: list[tuple[int, int]] = []
    for code in sorted(map(ord, characters)):
        first = found.pop()[0] if found and found[-1][1] == code - 1 else code
        found.append((first, code))
    return found


def pieces(splitter: pre_tokenizers.PreTokenizer, template: str) -> list[list[str]]:
    return [[p for p, _ in splitter.pre_tokenize_str(template.format(c))] for c in CHARACTERS]


def where_split(splitter: pre_tokenizers.PreTokenizer, template: str, count: int) -> list[str]:
    """The characters with which the template falls into `count` pieces."""
    split = zip(CHARACTERS, pieces(splitter, template), strict=True)
    return [character for character, parts in split if len(parts) == count]


def normalizable() -> list[str]:
    """A mark shows by changing places with one of the highest or the lowest combining class."""
    nfkd = normalizers.NFKD()
    probes = ((c, f"\u0345{c} {c}\u0334") for c in CHARACTERS)
    return [character for character, probe in probes if nfkd.normalize_str(probe) != probe]


def recent_categories() -> list[str]:
    everything = "".join(CHARACTERS)
    rows = []
    for name in CATEGORIES.split():
        members = normalizers.Replace(Regex(rf"\P{{{name}}}+"), "").normalize_str(everything)
        changed = runs(c for c in members if unicodedata.category(c) != name)
        rows += [(first, last, name) for first, last in changed]
    return [f'{{{{0x{a:X}, 0x{b:X}}}, "{name}"}},' for a, b, name in sorted(rows)]


def recent_lowercase() -> list[str]:
    lowercase = normalizers.Lowercase()
    pairs = ((c, lowercase.normalize_str(c)) for c in CHARACTERS)
    return [f"{{0x{ord(c):X}, 0x{ord(lower):X}}}," for c, lower in pairs if lower != c.lower()]


def print_array(declaration: str, items: list[str]) -> None:
    print(f"\n{declaration}[] = {{")
    line = "   "
    for item in items:
        if len(line) + 1 + len(item) > 100:
            print(line)
            line = "   "
        line += " " + item
    print(line + "\n};")


def print_set(name: str, characters: list[str]) -> None:
    print_array(
        f"static const CodeRange {name}", [f"{{0x{a:X}, 0x{b:X}}}," for a, b in runs(characters)]
    )
    print(f"const CodeSet unicode_{name} = {{{name}, COUNT_OF({name})}};")


def print_table(kind: str, name: str, items: list[str]) -> None:
    print_array(f"const {kind} unicode_{name}", items)
    print(f"const size_t unicode_{name}_count = COUNT_OF(unicode_{name});")


def main() -> None:
    if unicodedata.unidata_version != BASE_VERSION:
        raise SystemExit(f"run this with Python 3.11, which has Unicode {BASE_VERSION}")
    print(f"// Written by tools/make_unicode_tables.py from tokenizers {tokenizers.__version__}.")
    print('#include "text/tokenizer/unicode_tables.h"\n\n#include "base/checked.h"\n')
    print("// clang-format off")
    print_set("spaces", where_split(pre_tokenizers.WhitespaceSplit(), "a{}a", 2))
    print_set("word_characters", where_split(pre_tokenizers.Whitespace(), "a{}a", 1))
    print_set("numerals", where_split(pre_tokenizers.Digits(), "a{}a", 3))
    print_set("punctuation", where_split(pre_tokenizers.Punctuation(), "a{}a", 3))
    print_set("normalizable", normalizable())
    print_table("CategoryRange", "recent_categories", recent_categories())
    print_table("CasePair", "recent_lowercase", recent_lowercase())


if __name__ == "__main__":
    main()
