import pytest

from nightschool.config.editing import edited
from nightschool.core.errors import InputError


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["rl.process={}"], "Set scorer.enabled=true"),
        (["scorer.enabled=true", "rl.process={}"], "Set scorer.kind=process"),
        (["scorer.enabled=true", "search.strategies=[beam]"], "Set scorer.kind=process"),
        (["scorer.kind=process", "scorer.reasoning=false"], "scores the reasoning"),
        (["rl.method=gspo", "rl.process={}"], "cannot take the credit"),
        (["rl.rewards={a: {scorer: true, model: m/n}}"], "either a function or a model"),
        (["prefer={enabled: true, chosen: step}", "prompt.tools={python: {}}"], "prompt.tools"),
        (["synthesize.teacher={model: m}", "synthesize.search={scorer: s}"], "served teacher"),
    ],
)
def test_settings_that_cannot_work_together_are_refused(changes, message, smoke):
    with pytest.raises(InputError, match=message):
        edited(smoke / "params.yaml", changes)
