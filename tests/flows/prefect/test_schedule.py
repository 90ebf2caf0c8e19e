"""`nightschool nightly` with the Prefect server that it starts."""

import re
import signal
from datetime import UTC, datetime, timedelta

import httpx
import pytest


class Served:
    def __init__(self, shell):
        self.shell = shell
        self.process = shell.start("nightschool", "nightly")
        self.announced = "".join(self.process.stdout.readline() for _ in range(5))
        found = re.search(r"(http://127.0.0.1:\d+)/deployments/deployment/(\S+)", self.announced)
        assert found, self.announced + self.process.communicate()[1]
        self.server, self.deployment = found.groups()

    def post(self, path, **body):
        """When two writes to its SQLite meet, Prefect drops one with 503, to be sent again."""

        def taken():
            response = httpx.post(f"{self.server}/api/{path}", json=body, timeout=120)
            return response.status_code != httpx.codes.SERVICE_UNAVAILABLE and response

        return self.shell.wait_until(taken).raise_for_status().json()

    def answers(self):
        try:
            return httpx.get(f"{self.server}/api/health").is_success
        except httpx.HTTPError:
            return False

    def nights(self, state):
        return [run for run in self.post("flow_runs/filter") if run["state_name"] == state]

    def add_night(self, due):
        state = {"type": "SCHEDULED", "state_details": {"scheduled_time": due.isoformat()}}
        self.post(f"deployments/{self.deployment}/create_flow_run", state=state)


@pytest.fixture
def serve():
    started = []

    def serve(shell, *settings):
        shell.set("nightly.port=0", *settings)
        shell.environment.pop("PREFECT_HOME", None)
        started.append(Served(shell))
        return started[-1]

    yield serve
    for served in started:
        served.process.kill()


@pytest.mark.acceptance
def test_the_schedule_fires_and_the_night_shows_in_the_ui(finished, serve):
    finished.forget("report")
    served = serve(finished, "nightly.cron='* * * * *'", "nightly.timezone=Asia/Kathmandu")
    assert "in Asia/Kathmandu" in served.announced
    assert "<html" in httpx.get(served.server).text.lower()
    assert "Another process serves" in finished("nightschool", "nightly", status=3).stderr

    night = finished.wait_until(lambda: served.nights("Completed"))[0]
    assert night["auto_scheduled"]
    within = {"flow_runs": {"id": {"any_": [night["id"]]}}}

    def tasks():  # The server records them from events, some time after they ran.
        return {task["name"] for task in served.post("task_runs/filter", **within)}

    finished.wait_until(lambda: {"report", "gate", "tidy"} < tasks())
    shown = {each["key"]: each["data"] for each in served.post("artifacts/filter", **within)}
    assert shown["decision"].startswith("**promoted**")
    assert f"| quantize | {finished.metrics()['quantize']['accuracy']:.1%} |" in shown["metrics"]

    served.process.terminate()
    assert "Traceback" not in served.process.communicate()[1]
    finished.wait_until(lambda: not finished.processes())


@pytest.mark.slow
def test_missed_nights_collapse_and_a_cancelled_one_leaves_no_process(new, serve, webhook):
    new.environment["NIGHTSCHOOL_WEBHOOK_URL"] = webhook.url
    new.make_a_source_with("touch started && sleep 600")
    served = serve(new, f"nightly.cron=0 0 1 {(datetime.now(UTC).month + 5) % 12 + 1} *")

    new.wait_until(lambda: served.post("deployments/filter")[0]["status"] == "READY")
    (server,) = [p for p in new.processes() if {"server", "start"} < set(p.cmdline())]
    server.kill()
    new.wait_until(lambda: not server.is_running() and served.answers())

    served.process.send_signal(signal.SIGSTOP)  # So that all three are missed before one starts.
    for days in (3, 2, 1):
        served.add_night(datetime.now(UTC) - timedelta(days))
    served.process.send_signal(signal.SIGCONT)
    new.wait_until((new.root / "started").exists)
    (running,) = served.nights("Running")
    assert len(served.nights("Skipped")) == 2

    served.post(f"flow_runs/{running['id']}/set_state", state={"type": "CANCELLING"})
    new.wait_until(lambda: webhook.messages and served.nights("Cancelled"))
    assert [message["decision"] for message in webhook.messages] == ["failed"]
    assert "sleep" not in [process.name() for process in new.processes()]

    (new.root / "started").unlink()
    served.add_night(datetime.now(UTC))
    new.wait_until((new.root / "started").exists)
    served.process.kill()
    new.wait_until(lambda: not new.processes())
    again = serve(new)
    new.wait_until(lambda: len(webhook.messages) == 2 and again.nights("Crashed"))
    assert "was cut short" in webhook.messages[1]["why"]
