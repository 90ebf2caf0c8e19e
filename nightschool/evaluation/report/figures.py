"""Number formats shared by the HTML report, the model card and the terminal."""


def percent(share: float) -> str:
    return f"{share:.1%}"


def size(count: int) -> str:
    if count >= 10**9:
        return f"{count / 10**9:.2f} GB"
    return f"{count / 10**6:.0f} MB" if count >= 10**7 else f"{count / 10**6:.2f} MB"


def number(value: float) -> str:
    """Format with three significant digits, or with all the digits before the point."""
    return f"{value:,.0f}" if abs(value) >= 99.5 else f"{value:.3g}"


def ratio(value: float, base: float) -> str:
    """The ratio as words that go before a noun, as in `58% of` or `2.1 times` the size."""
    return f"{value / base:.1f} times" if value >= 1.95 * base else f"{value / base:.0%} of"
