"""Making text from a file, a model or a server safe to print and to store."""


def printable(text: str) -> str:
    """Escape each character that a terminal would take as a command. Lines and tabs stay."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def excerpt(text: str, limit: int = 120) -> str:
    """The start of `text` as one printable line of at most `limit` characters."""
    line = printable(" ".join(text[: 4 * limit].split()))
    return line if len(line) <= limit else f"{line[: limit - 3]}..."


def without_middle(text: str, limit: int) -> str:
    """At most `limit` characters. The end is kept too, since that is where an error stands."""
    tail = limit // 4
    cut = "\N{HORIZONTAL ELLIPSIS}"
    return text if len(text) <= limit else text[: limit - tail - 1] + cut + text[-tail:]
