"""A night's outcome in the form that the service behind the webhook takes.

A service is recognised by the path of its address, which stays the same behind a relay.
"""

import html
import re
from collections.abc import Mapping
from typing import Any

from nightschool.core.text import printable

DISCORD_CHARACTERS = 2000
TEAMS_CHARACTERS = 4000
"""Teams takes a card of 28 KB, and a character may take six bytes of JSON."""

_PATHS = {
    # With /slack after its token, Discord takes the body that Slack does.
    "Discord": r"/api(/v\d+)?/webhooks/\d{17,20}/[\w-]+/?(\?|$)",
    "a Teams connector": r"/webhookb2/.*/IncomingWebhook/",
    "a Teams workflow": r"/workflows/[\w-]+/triggers/[\w-]+/paths/invoke",
}


def service(url: str) -> str | None:
    """The name of the service at `url`, if it is one that needs a body of its own."""
    return next((name for name, path in _PATHS.items() if re.search(path, url)), None)


def webhook_body(url: str, text: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """The JSON to post to `url`. `text` says for people what `fields` say for programs."""
    # Slack shows `text`, and would read `<!channel>` in it as a command.
    plain = {"text": html.escape(text, quote=False), **fields}
    match service(url):
        case "Discord":
            return _discord(text)
        case "a Teams connector":
            return _teams(text)
        case "a Teams workflow":
            # Workflows that do not post to Teams have such addresses too, and read the fields.
            return plain | _teams(text)
    return plain


def _discord(text: str) -> dict[str, Any]:
    """A code block, in which Discord reads no markup. Only three backticks in a row can end it."""
    block = "```\n{}\n```"
    shown = _cut(_kept_apart("`", text), DISCORD_CHARACTERS - len(block))
    return {"content": block.format(shown), "allowed_mentions": {"parse": []}}


def _teams(text: str) -> dict[str, Any]:
    """An Adaptive Card with a text run, in which the only markup is such as `{{DATE(...)}}`."""
    run = {"type": "TextRun", "text": _cut(_kept_apart("{", text), TEAMS_CHARACTERS)}
    card = {
        "type": "AdaptiveCard",
        "version": "1.2",
        "body": [{"type": "RichTextBlock", "inlines": [run]}],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}


def _kept_apart(mark: str, text: str) -> str:
    """`text` made printable, with an invisible space between each two of `mark` in a row."""
    return re.sub(f"(?<=[{mark}])(?=[{mark}])", "\N{ZERO WIDTH SPACE}", printable(text))


def _cut(text: str, limit: int) -> str:
    """The start of `text`, in at most `limit` UTF-16 code units, which is how services count."""
    units = text.encode("utf-16-le")
    if len(units) <= 2 * limit:
        return text
    return units[: 2 * (limit - 1)].decode("utf-16-le", errors="ignore") + "…"
