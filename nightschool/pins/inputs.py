"""The hashes of what a stage reads from outside the graph: sources, models, plug-ins, corpora."""

import shutil
from collections.abc import Callable
from pathlib import Path

from nightschool.config.base import is_plugin
from nightschool.config.endpoint import ServedModel
from nightschool.config.judge import require_url
from nightschool.config.settings import Settings
from nightschool.config.stages.data import HUB, DataSettings, Source
from nightschool.config.tools import ToolSettings
from nightschool.core.hashing import FileHashes, digest
from nightschool.core.images import ImageStore
from nightschool.core.plugins import plugin_digest
from nightschool.core.stages import IMAGES, TIMED_AGAINST, Stage
from nightschool.core.workspace import Workspace
from nightschool.data.ingest.by_grader import find_databases
from nightschool.data.sources import hub, local
from nightschool.data.sources.catalogue import catalogue
from nightschool.data.sources.image_files import images_digest
from nightschool.data.sources.origin import Origin
from nightschool.models.base_model import base_checkpoint, reads_images
from nightschool.models.checkpoint import named_checkpoint
from nightschool.pins.legacy import legacy_tool_hash
from nightschool.rollouts.tools.corpus_files import corpus_files

LLAMA_SERVER = "llama-server"

BASELINES_STAGE = "evaluate@base"
"""The stage that evaluates `evaluate.baselines`. No other has them in its pin."""


def stage_inputs(
    workspace: Workspace, stage: Stage, settings: Settings, *, as_legacy: bool
) -> dict[str, str]:
    """By the name that `status` gives each when it changes."""
    inputs = {
        role: named_checkpoint(workspace, model).content
        for role, model in outside_models(stage.name, settings).items()
    }
    if "the teacher" in inputs and not settings.synthesize.teacher:
        inputs["the teacher"] = base_checkpoint(workspace, settings).content  # With its template.
    if "budget" in stage.settings and settings.budget.is_share:
        inputs["the base model"] = base_checkpoint(workspace, settings).content
    if stage.name == "ingest":
        images = workspace.ingested_images if reads_images(workspace, settings) else None
        inputs |= fingerprint(workspace.root, settings.data, FileHashes(workspace.state), images)
        if images:
            tables = catalogue(workspace.root, settings.data.sources, images)
            inputs[IMAGES] = images_digest(tables, workspace.state)
    given = {"prefer": settings.prefer.pairs, "scorer": settings.scorer.labels}.get(stage.name)
    if given:
        rows = DataSettings(sources=[Source(path=given)])
        inputs |= fingerprint(workspace.root, rows, FileHashes(workspace.state))
    prompts = settings.enabled(stage.name) or stage.name == "synthesize"
    if (tools := settings.prompt.tools) and "prompt" in stage.settings and prompts:
        called = stage.name != "sft" or bool(settings.sft.dev_every)
        inputs |= tool_inputs(workspace, tools, called=called, as_legacy=as_legacy)
    if stage.name == "rl":
        inputs |= {name: plugin_digest(workspace.root, name) for name in settings.rl.plugins}
    final = settings.final_model
    if stage.name == f"evaluate@{final}" and final != "base" and settings.evaluate.speed_trials:
        inputs[TIMED_AGAINST] = base_checkpoint(workspace, settings).content
    # A GGUF file is evaluated only where there is something to run it.
    if stage.name == "evaluate@quantize" and settings.quantize.gguf and shutil.which(LLAMA_SERVER):
        inputs[LLAMA_SERVER] = "on the PATH"
    return inputs


def outside_models(stage: str, settings: Settings) -> dict[str, str]:
    """The models that a stage uses and that no earlier stage hands to it, by their role."""
    if stage == "ingest":  # It writes their hashes into the problems, for the stages that ask them.
        local = {}
        data = settings.data
        roles = {"judge": data.judges(), "teacher": data.teachers(), "simulated user": data.users()}
        for role, models in roles.items():
            for model in models:
                if isinstance(model, ServedModel):
                    require_url(role, model, settings.runtime.endpoint)
                else:
                    local[f"the {role} {model}"] = model
        return local
    if stage == "rl" and settings.rl.enabled:
        names = filter(None, (reward.model for reward in settings.rl.rewards.values()))
        return {f"the reward model {name}": name for name in names}
    if stage == "synthesize" and settings.synthesize.enabled:
        teacher = settings.synthesize.teacher or settings.model.name
        if not isinstance(teacher, ServedModel):
            search = settings.synthesize.search
            return {"the teacher": teacher} | ({"the scorer": search.scorer} if search else {})
        # A served model is pinned by its settings alone, but it too must be there to be found.
        require_url("teacher", teacher, settings.runtime.endpoint)
    if stage == BASELINES_STAGE:
        baselines = settings.evaluate.baselines
        for served in (each for each in baselines if isinstance(each, ServedModel)):
            require_url("baseline", served, settings.runtime.endpoint)
        return {f"the baseline {name}": name for name in baselines if isinstance(name, str)}
    if stage == "scorer" and settings.scorer.enabled and settings.scorer.model:
        return {"the model that it starts from": settings.scorer.model}
    if stage == "merge" and settings.merge.enabled:
        return {f"the partner {name}": name for name in settings.merge.outsiders()}
    if stage == "distill" and settings.distill.enabled and settings.distill.student:
        return {"the student": settings.distill.student}
    return {}


def fingerprint(
    root: Path,
    data: DataSettings,
    file_hash: Callable[[Path], str],
    images: ImageStore | None = None,
) -> dict[str, str]:
    """Each file's content hash, S3 object's ETag and hub data set's commit, by its address."""
    origins = catalogue(root, data.sources, images)
    versions = {each.address: _version(each, file_hash) for each in origins}
    for source in data.sources:
        if source.grader == "sql":
            for address, path in find_databases(root, source).items():
                versions[address] = _hash(address, path, file_hash)
        for name in filter(
            is_plugin, (source.grader, source.transform or "", source.environment or "")
        ):
            versions[name] = plugin_digest(root, name)
    return versions


def _version(origin: Origin, file_hash: Callable[[Path], str]) -> str:
    if not origin.readable:
        # Listed all the same, so that ingest runs and tells the user of it.
        return "skipped"
    if origin.address.startswith(HUB):
        return hub.commit(origin.settings)
    if origin.path is None:
        return origin.etag
    return _hash(origin.address, origin.path, file_hash)


def _hash(address: str, path: Path, file_hash: Callable[[Path], str]) -> str:
    try:
        return file_hash(path)
    except OSError as error:
        raise local.unreadable(address, error) from None


def tool_inputs(
    workspace: Workspace, tools: ToolSettings, *, called: bool, as_legacy: bool = False
) -> dict[str, str]:
    """The user's tools and corpus. `called` is false for a stage that only describes the tools."""
    built_in = [name for name in ("python", "search") if as_legacy and getattr(tools, name)]
    inputs = {f"the tool {name}": legacy_tool_hash(name) for name in built_in}
    for name in tools.own:
        inputs[f"the tool {name}"] = plugin_digest(workspace.root, name, docstrings=True)
    if tools.search and called:
        hashes = FileHashes(workspace.state)
        files = corpus_files(workspace.root, tools.search.corpus)
        inputs["the corpus"] = digest([hashes(file.path) for file in files if file.path])[:16]
    return inputs
