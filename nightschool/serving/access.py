"""Who may use the server: the address that it listens on, and the key that it demands."""

import errno
import ipaddress
import os
import secrets
import socket
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from nightschool.core.errors import InputError
from nightschool.serving.protocol import ApiError

KEY_VARIABLE = "NIGHTSCHOOL_API_KEY"

BACKLOG = 2048


def listen(host: str, port: int, key: str | None) -> socket.socket:
    """A listening socket. Without a key, any host but loopback is refused before it is bound."""
    if not key and not is_loopback(host):
        raise InputError(
            f"On {host or 'every address'}, other machines could use the model, so a key is "
            f"needed. Put one in {KEY_VARIABLE}, or leave out --host."
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    address = "127.0.0.1" if host.lower() == "localhost" else host
    try:
        listener = socket.create_server((address, port), family=family, backlog=BACKLOG)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InputError(
                f"Port {port} is in use. Name another with --port, or 0 for any that is free."
            ) from None
        number = error.errno or 0  # A failed look-up's is negative.
        cause = os.strerror(number) if number > 0 else "there is no such host"
        raise InputError(
            f"Cannot listen on {host}, port {port}: {cause}. Change --host or --port."
        ) from None
    # Connections inherit this. Without it, a small chunk waits for the last one's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def is_loopback(host: str) -> bool:
    """Judged without DNS, whose answer for a name may change."""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


def check_access(headers: Mapping[str, str], key: str | None, *, has_body: bool = False) -> None:
    """Demand the key, or without one, refuse what a page in the user's browser could send."""
    if key:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        # Headers arrive as Latin-1, so this gives back the bytes that were sent.
        is_right = secrets.compare_digest(given.strip().encode("latin-1"), os.fsencode(key))
        if not (is_right and scheme.lower() == "bearer"):
            message = "The key is missing or wrong. Send it as `Authorization: Bearer KEY`."
            raise ApiError(401, message, code="invalid_api_key")
        return
    # A page whose own name resolves to 127.0.0.1 still sends that name as the Host.
    if not is_loopback(_host_name(headers.get("host", ""))):
        raise ApiError(
            403, f"Without a key, the Host must be localhost. For any other, set {KEY_VARIABLE}."
        )
    # A browser sends JSON to another site only with that site's consent, which is never given.
    content_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    if has_body and content_type != "application/json":
        raise ApiError(415, "Send the body with `Content-Type: application/json`.")


def _host_name(header: str) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{header}").hostname or ""
    return ""
