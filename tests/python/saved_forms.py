"""A text's bytes as editors and shells really save it."""

MARK = "\ufeff"


def usable_forms(text):
    """Each must give the result of `text`, which has LF line ends and a final one."""
    windows = text.replace("\n", "\r\n")
    return [
        (MARK + text).encode(),
        windows.encode(),
        (MARK + windows).encode("utf-16-le"),
        (MARK + text).encode("utf-16-be"),
    ]


def unended_forms(text):
    """The same without the final newline."""
    return [text.removesuffix("\n").encode(), *usable_forms(text.removesuffix("\n"))]


def unusable_forms(text):
    """Each comes with words that its refusal must have."""
    return [
        (text.encode("utf-16-le"), "UTF-16 without a byte-order mark"),
        (text.encode("utf-16-be"), "UTF-16 without a byte-order mark"),
        ((MARK + text).encode("utf-32-le"), "UTF-32"),
        ((MARK + text).encode("utf-16-le")[:-1], "UTF-16 text ends inside a character"),
        ("\ncafé ".encode("cp1252") + text.encode(), "not UTF-8 text at line 2"),
    ]
