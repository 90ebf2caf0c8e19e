import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--record", action="store_true", help="Record new parts, and those with a raised version."
    )


@pytest.fixture
def probe(request, tmp_path, monkeypatch):
    """Run a part's probe in a new workspace, and return its result."""
    from .probes import NEED_SANDBOX, PROBES
    from .workspace import ProbeWorkspace

    def run(name, noise=0.0):
        if name not in PROBES:
            pytest.fail(
                f"{name} declares a version and has no probe. Add one to "
                "tests/pins/recorded/probes, then run `make record`."
            )
        if name in NEED_SANDBOX:
            request.getfixturevalue("sandbox")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        return PROBES[name](ProbeWorkspace(tmp_path, noise))

    return run
