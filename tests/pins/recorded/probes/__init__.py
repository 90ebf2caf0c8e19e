"""A probe for each versioned part: a function from a `ProbeWorkspace` to a result, as JSON values.

A probe uses only what a user can: settings, stages, their outputs and commands. It returns
outcomes, and no message or reason that is written for people. Text that is sent to a model is an
outcome, since other text would get other replies.

A recording must hold on every processor, so no sample or rounding may lie near a boundary. The
seeds are chosen for that. After changing a probe, run `pytest tests/pins/recorded -m slow`, which
repeats it on slightly perturbed weights, and try another seed if that fails.
"""

from . import (
    compression,
    data,
    environments,
    evaluation,
    graders,
    parsed_answers,
    rl,
    sampling,
    scorer,
    students,
    tools,
    training,
)

PROBES = {
    name: probe
    for module in (
        data,
        graders,
        parsed_answers,
        sampling,
        students,
        tools,
        environments,
        training,
        rl,
        scorer,
        compression,
        evaluation,
    )
    for name, probe in module.PROBES.items()
}

NEED_SANDBOX = {"grader code", "grader reasoning_gym", "tool python", "environment python"}
