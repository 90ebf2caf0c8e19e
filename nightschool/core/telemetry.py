"""Keeps the libraries from contacting anything that the settings do not name."""

import os

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "GX_ANALYTICS_ENABLED": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_NO_USAGE_STATS": "1",
}

LOOPBACK = ("localhost", "127.0.0.1", "127.0.0.0/8", "::1", "0.0.0.0")
"""Servers print the last as their address. Only some clients understand a range."""


def disable_telemetry() -> None:
    """Opt out wherever the user has not chosen, and keep loopback traffic from any proxy.

    Every entry point calls this, before it imports the libraries.
    """
    for name, value in NO_TELEMETRY.items():
        os.environ.setdefault(name, value)
    _exempt_loopback()


def _exempt_loopback() -> None:
    """Add loopback to the user's no_proxy, in both spellings, since clients prefer either."""
    # With no proxy in the environment, no_proxy would make Python ignore macOS's own settings.
    proxies = {name.lower() for name, value in os.environ.items() if value} - {"no_proxy"}
    if not any(name.endswith("_proxy") for name in proxies):
        return
    lower, upper = os.environ.get("no_proxy"), os.environ.get("NO_PROXY")
    for name, own in (("no_proxy", lower or upper), ("NO_PROXY", upper or lower)):
        hosts = [host.strip() for host in (own or "").split(",") if host.strip()]
        # Some clients honour `*` only where it stands alone.
        os.environ[name] = "*" if "*" in hosts else ",".join(dict.fromkeys([*hosts, *LOOPBACK]))
