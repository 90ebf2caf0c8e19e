"""The endpoint's key: read from the environment, and struck from whatever the server sends back."""

import os
import re

from nightschool.errors import InputError

STRUCK = "[key]"
SHORTEST_SECRET = 8
"""Less is a placeholder such as `EMPTY` or `x`, which an honest sample may well contain."""


class Key:
    def __init__(self, variable: str | None) -> None:
        self._secret = os.environ.get(variable, "").strip() if variable else ""
        # An HTTP library that met such a header would quote it in its error.
        if variable and not re.fullmatch("[!-~]+", self._secret):
            fault = "holds a space or a character outside ASCII" if self._secret else "is not set"
            raise InputError(
                f"The environment variable {variable}, which runtime.endpoint.key_variable names, "
                f"{fault}. Set it to the endpoint's key."
            )

    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._secret}"} if self._secret else {}

    def struck_from_sample(self, text: str) -> str:
        return text.replace(self._secret, STRUCK) if len(self._secret) >= SHORTEST_SECRET else text

    def struck_from_error(self, text: str) -> str:
        """Any word with a piece of the key goes, since an echo may be cut short or escaped."""
        if not self._secret:
            return text
        starts = range(max(0, len(self._secret) - SHORTEST_SECRET) + 1)
        pieces = {self._secret[start : start + SHORTEST_SECRET] for start in starts}
        return re.sub(
            r"\S+", lambda word: STRUCK if any(p in word[0] for p in pieces) else word[0], text
        )
