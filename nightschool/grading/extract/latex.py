"""Normalising LaTeX, so that different ways to typeset one answer compare equal."""

import re
import unicodedata

UNIT_MARK = "~"
r"""Marks where `\text{}` opened, which tells `14\text{m}` from the product `14m`."""

CJK = r"\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""The letters of Chinese, Japanese and Korean, for a character class. No space precedes them."""

MATH_SPAN = re.compile(r"\$\$?[^$]+\$\$?(?!\d)|\\[(\[](?:(?!\\[(\[]).)+?\\[)\]]", re.DOTALL)

_SYMBOLS = str.maketrans(
    {
        "\N{MINUS SIGN}": "-",
        "\N{EN DASH}": "-",
        "\N{MULTIPLICATION SIGN}": "*",
        "\N{MIDDLE DOT}": "*",
        "\N{DOT OPERATOR}": "*",
        "\N{UNION}": r"\cup ",
        "\N{FRACTION SLASH}": "/",
        "\N{ZERO WIDTH SPACE}": "",
        "÷": "/",
        "π": r"\pi ",
        "θ": r"\theta ",
        "∞": r"\infty ",
        "√": r"\sqrt ",
        "±": r"\pm ",
        "≤": r"\le ",
        "≥": r"\ge ",
        "≠": r"\ne ",
        "≈": r"\approx ",
        "∈": r"\in ",
        "∅": r"\emptyset ",
        "\N{DIVIDES}": r"\mid ",
        "、": ",",
        "。": ".",
        "或": " or ",
        "和": " and ",
        "且": " and ",
    }
)
_SUPERSCRIPT = re.compile("[⁻⁰¹²³⁴-⁹]+")
_VULGAR_FRACTION = re.compile("[¼-¾⅐-⅞]")
CJK_SCALE = r"[十百千]?[万萬亿億만억]|[百千](?![米克瓦卡焦帕赫伏分])"
"""A word such as 万, ten thousand. The 千 of 千米, kilometre, belongs to the unit."""
_SCALED = re.compile(rf"(?<=[\d}}])[ ~]*({CJK_SCALE})")

_TEXT = r"text(?:rm|bf|it|tt|sf|normal)?|mbox|mathrm"
_STYLE = r"math(?:bf|it|sf|tt)|boldsymbol|bm|emph|underline|boxed|fbox"
_GROUPING = re.compile(rf"(?P<wrapper>\\(?:(?P<text>{_TEXT})|{_STYLE})\s*\{{)|\\.|[{{}}]", re.S)

_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\\\\(?=[a-z]*frac|sqrt|pi\b)", r"\\"),
        (r"\\(?:left|right|[bB]igg?[lr]?|displaystyle|bf|rm)(?![A-Za-z])", ""),
        (r",\\!\s*|\{,\}", ","),
        (r"(?<!\\)\\!", ""),
        (r"(?<!\\)\\(?:[,;:\s]|q?quad)", " "),
        (r"\\[dtc](frac|binom)", r"\\\1"),
        (r"\\(?:times|cdot|ast)(?![A-Za-z])", "*"),
        (r"\\div(?![A-Za-z])", "/"),
        (r"\\lt(?![A-Za-z])", "<"),
        (r"\\gt(?![A-Za-z])", ">"),
        (r"\\(?:lor|vee)(?![A-Za-z])", " or "),
        (r">=", r"\\ge "),
        (r"<=", r"\\le "),
        (r"\\([lg]e|ne)q(?:slant)?(?![A-Za-z])", r"\\\1"),
        (r"\\varnothing|\\\{\s*\\\}", r"\\emptyset "),
        (r"\^[\s~]*(?:\\circ|\{\s*\\circ\s*\})|\\degree", "°"),
        (r"\\frac\{(~[^{}]+)\}\{(~(?:[^{}]|\{\d\})+)\}", r"\1/\2"),
        (r"\bUSD\b|US\\?\$", "$"),
        (r"\\euro|\bEUR\b", "€"),
        (r"\\pounds", "£"),
        (r"(?<!\\)\\([%$])", r"\1"),
        (r"\\sqrt\s*\(([^()]*)\)|(?<![A-Za-z\\])sqrt\(([^()]*)\)", r"\\sqrt{\1\2}"),
        (r"\\sqrt\s*(\d+|[A-Za-z])", r"\\sqrt{\1}"),
        (r"\\frac\s*(\w|\\pi)", r"\\frac{\1}"),
        (r"(\\frac\s*\{[^{}]*\})\s*(\w|\\pi)", r"\1{\2}"),
        (r"(?<![A-Za-z\\])pi\b", r"\\pi"),
        (r"(?<![A-Za-z\\])inf(?:inity)?\b", r"\\infty"),
        (r"(?<=[\w)}])\*\*(?=[\w(-])", "^"),
        (r"([_^])(-?\d+)", r"\1{\2}"),
        (r"^\\mathbb\{R\}$", r"(-\\infty,\\infty)"),
        (r"(?i)^[ ~]*(?:the )?(?:final )?answer(?: is:?|:)", ""),
    )
]
_MATH_MODE = re.compile(r"(?<!\\)(?:\$\$?([^$]*[^$\\])\$\$?(?!\d)|\\[(\[](.{0,999}?)\\[)\]])", re.S)
_ARRAY = re.compile(
    r"(?:(\()|(\[))? ?\\begin\{(?:array\} ?\{[lcr| ]*|(?:small)?matrix)\}((?:(?!\\begin).)*?)"
    r"\\end\{(?:array|(?:small)?matrix)\}(?(1) ?\)|(?(2) ?\]))"
)
_EMPHASIS = re.compile(r"(\*{1,2}|`)([^*`]+)\1(\.?)")
_IDLE_SPACE = re.compile(r"(?<!\d) | (?!\d)")


def unwrap(text: str, *, mark: str = "") -> str:
    r"""Drop `\text{}`, `\mathbf{}` and their like, keeping what they hold."""
    wrappers: list[bool] = []

    def replace(token: re.Match[str]) -> str:
        if token["wrapper"] or token[0] == "{":
            wrappers.append(bool(token["wrapper"]))
            return mark if token["text"] else "" if token["wrapper"] else "{"
        return "" if token[0] == "}" and wrappers and wrappers.pop() else token[0]

    return _GROUPING.sub(replace, text)


def plain(text: str) -> str:
    """The text without math delimiters, emphasis or repeated spaces."""
    text = _MATH_MODE.sub(r"\1\2", text).strip()
    if emphasised := _EMPHASIS.fullmatch(text):
        text = emphasised.expand(r"\2\3")
    return " ".join(text.split())


def tidy(latex: str) -> str:
    """Rewrite LaTeX or Unicode mathematics in one canonical spelling, called tidy LaTeX."""
    if latex.isascii() and latex.isdigit():
        return latex
    text = unwrap(plain(latex).replace("~", " "), mark=UNIT_MARK)
    if not text.isascii():
        text = _SUPERSCRIPT.sub(lambda power: f"^{{{_compatible(power[0])}}}", text)
        text = _VULGAR_FRACTION.sub(lambda fraction: f" {_compatible(fraction[0])}", text)
        text = _SCALED.sub(r" \1 ", _compatible(text).translate(_SYMBOLS))
    for pattern, replacement in _REWRITES:
        if pattern.search(text):  # Few apply, and a search costs less than a substitution.
            text = pattern.sub(replacement, text)
    text = " ".join(text.split())
    if r"\begin" in text:
        text = _ARRAY.sub(r"\\begin{pmatrix}\3\\end{pmatrix}", text)
    return trim(text.removesuffix("."))


def trim(text: str) -> str:
    return text.strip(" " + UNIT_MARK)


def unmarked(text: str) -> str:
    return " ".join(text.replace(UNIT_MARK, " ").split())


def squeeze(text: str) -> str:
    """Remove spaces, except between digits: `1 1/2` is not `11/2`."""
    return _IDLE_SPACE.sub("", unmarked(text))


def _compatible(text: str) -> str:
    return unicodedata.normalize("NFKC", text)
