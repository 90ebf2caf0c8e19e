"""What each service is sent, at an address with the path that the service gives out."""

import pytest

from nightschool.core.workspace import Workspace
from nightschool.flows.checks.services import check_webhook
from nightschool.flows.webhook import VARIABLE, notify

DISCORD = "/api/webhooks/123456789012345678/a-B_c"
CONNECTOR = "/webhookb2/0a1b@2c3d/IncomingWebhook/4e5f/6a7b"
WORKFLOW = "/workflows/0a1b2c/triggers/manual/paths/invoke?api-version=1&sig=x"
PLAIN = {
    "text": "nights: promoted. 9 &gt; 8. No push.",
    "workspace": "nights",
    "decision": "promoted",
    "why": "9 > 8.",
    "champion": "r1",
    "warnings": ["No push."],
}


@pytest.fixture
def sent(webhook, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def sent(path, why="9 > 8."):
        monkeypatch.setenv(VARIABLE, f"http://127.0.0.1:{webhook.server_port}{path}")
        notify(Workspace(tmp_path / "nights"), "promoted", why, "r1", ["No push."])
        return webhook.messages.pop()

    return sent


def on_the_card(message):
    (attachment,) = message["attachments"]
    assert message["type"] == "message"
    assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    assert attachment["content"]["type"] == "AdaptiveCard"
    ((run,),) = (block["inlines"] for block in attachment["content"]["body"])
    assert run["type"] == "TextRun"  # A TextBlock would read Markdown.
    return run["text"]


@pytest.mark.parametrize("path", ["/services/T0/B0/x", f"{DISCORD}/slack", "/api/webhooks/7/mine"])
def test_other_receivers_get_the_fields_and_a_line_of_text(path, sent):
    assert sent(path) == PLAIN
    assert "an address. Nothing" in check_webhook()


@pytest.mark.parametrize(
    "path", [DISCORD, f"{DISCORD}?thread_id=5", DISCORD.replace("api", "api/v10")]
)
def test_discord_gets_content_that_mentions_nobody(path, sent):
    assert sent(path) == {
        "content": "```\nnights: promoted. 9 > 8. No push.\n```",
        "allowed_mentions": {"parse": []},
    }
    assert "of Discord" in check_webhook()


@pytest.mark.parametrize("why", ["```@everyone [a](b)````", "🙂" * 3000, "x" * 1980, "\udc80\x1b"])
def test_discords_content_stays_one_code_block_within_its_limit(why, sent):
    content = sent(DISCORD, why)["content"]
    assert len(content.encode("utf-16-le")) <= 2 * 2000
    before, inside, after = content.split("```")
    assert (before, after) == ("", "")
    assert inside.startswith("\nnights: promoted. ")


@pytest.mark.parametrize("path", [CONNECTOR, WORKFLOW, f"/powerautomate/direct{WORKFLOW}"])
def test_teams_gets_a_card_on_which_text_stays_text(path, sent):
    assert on_the_card(sent(path)) == "nights: promoted. 9 > 8. No push."
    assert "{{" not in on_the_card(sent(path, "{{{DATE(2020-01-01T00:00:00Z)}}"))
    assert len(on_the_card(sent(path, "é" * 50_000))) == 4000
    assert "Teams" in check_webhook()


def test_a_workflow_still_gets_the_fields(sent):
    assert sent(WORKFLOW).items() > PLAIN.items()


def test_a_file_name_that_is_not_utf_8_does_not_lose_the_message(sent):
    assert sent("/hook", "caf\udce9.csv is gone.")["why"] == "caf\\udce9.csv is gone."
