"""What one section of params.yaml implies for another."""

from typing import TYPE_CHECKING

from nightschool.config.answer_format import instruction
from nightschool.config.base import Section
from nightschool.config.budget import BudgetSettings
from nightschool.config.general import PromptSettings
from nightschool.config.stages.data import Source
from nightschool.config.stages.rl import RlSettings
from nightschool.config.stages.sampling import SelectSettings
from nightschool.core.host import MOST_AT_ONCE

if TYPE_CHECKING:
    from nightschool.config.settings import Settings


def with_implied(settings: "Settings") -> "Settings":
    """Fill in the implied values, since a stage reads only its own sections."""
    sources, prompt = settings.data.sources, settings.prompt
    checked = [source for source in sources if source.grader != "none"]
    answered = [source for source in checked if source.grader != "environment"]
    forms = {source.answer_format for source in answered if source.role != "benchmark"}
    if "answer" not in prompt.model_fields_set and len(forms) == 1 and None not in forms:
        prompt = prompt.model_copy(update={"answer": forms.pop()})
    asks = True
    if "system" not in prompt.model_fields_set:
        asks = answered == sources or any(source.role != "benchmark" for source in answered)
        prompt = prompt.model_copy(update={"system": instruction(prompt.answer) if asks else ""})
    under = [_under(prompt, source, system_asks=asks) for source in sources]
    data = settings.data.model_copy(update={"sources": under})
    # Each section now has its own lengths. Left here, this would be pinned by every stage.
    prompt = prompt.model_copy(update={"max_tokens": None})
    implied: dict[str, Section] = {"prompt": prompt, "data": data}
    if settings.sft.dev_every and "dev_max_tokens" not in settings.sft.model_fields_set:
        length = {"dev_max_tokens": settings.evaluate.max_tokens}
        implied["sft"] = settings.sft.model_copy(update=length)

    if not any(source.role in ("split", "train") for source in checked) and checked != sources:
        # Demonstrations have no reward and no right samples, so these stages have nothing to do.
        implied["rl"] = settings.rl.model_copy(update={"enabled": False})
        if not settings.prefer.pairs and settings.prefer.chosen != "solution":
            implied["prefer"] = settings.prefer.model_copy(update={"enabled": False})
    settings = settings.model_copy(
        update=implied | _under_budget(settings) | _with_scorer(settings)
    )
    return settings.model_copy(update={"select": _before(settings.rl, settings.select)})


def _under_budget(settings: "Settings") -> dict[str, Section]:
    """The settings that a budget replaces take fixed values, so changing one reruns nothing."""
    budget, distill, quantize = settings.budget, settings.distill, settings.quantize
    if not budget.size:
        return {"budget": BudgetSettings()}
    if quantize.gguf and "format" not in budget.model_fields_set:
        budget = budget.model_copy(update={"format": "gguf"})
    uncut = {"prune": 0.0, "prune_width": 0.0, "vocabulary": None, "rounding": None}
    widest = {"gguf": "Q8_0"} if budget.format == "gguf" else {"scheme": "W8A16"}
    if budget.format == "safetensors" and distill.enabled:
        widest["method"] = "rtn"  # It is the rounding that the student trains with.
    return {
        "budget": budget,
        "distill": distill.model_copy(update=uncut),
        "quantize": quantize.model_copy(update=widest),
    }


def _with_scorer(settings: "Settings") -> dict[str, Section]:
    """Search follows the scorer's switch, and both allow answers as long as evaluate does."""
    scorer, search = settings.scorer, settings.search
    if not scorer.enabled:
        return {"search": search.model_copy(update={"enabled": False})}

    def implied(section: Section, **values: object) -> Section:
        values["max_tokens"] = settings.evaluate.max_tokens
        left_out = {
            key: each for key, each in values.items() if key not in section.model_fields_set
        }
        return section.model_copy(update=left_out)

    return {"scorer": implied(scorer), "search": implied(search, enabled=True)}


def _before(rl: RlSettings, select: SelectSettings) -> SelectSettings:
    """Select samples as RL does unless it is told otherwise, and has nothing to do without RL."""
    if not select.enabled:
        return select
    if not rl.enabled:
        return select.model_copy(update={"enabled": False})
    samples = rl.rollouts if rl.rollouts > 1 else select.samples  # One sample tells no pass rate.
    as_in_rl = {"samples": samples, "temperature": rl.temperature, "max_tokens": rl.max_tokens}
    left_out = {key: value for key, value in as_in_rl.items() if key not in select.model_fields_set}
    return select.model_copy(update=left_out)


def _under(prompt: PromptSettings, source: Source, *, system_asks: bool) -> Source:
    """The source with the answer's form, and its teacher's system message and length, implied."""
    implied: dict[str, object] = {}
    form = source.answer_format or prompt.answer
    if form != PromptSettings().answer:
        implied["answer_format"] = form
    is_asked_for = system_asks and form == prompt.answer
    has_a_form = source.grader not in ("none", "environment")
    if not is_asked_for and source.instruction is None and has_a_form:
        implied["instruction"] = instruction(form)
    if source.environment == "python" and "at_once" not in source.episodes.model_fields_set:
        implied["episodes"] = source.episodes.model_copy(update={"at_once": MOST_AT_ONCE})
    if teacher := source.teacher:
        if teacher.system is None:
            teacher = teacher.model_copy(update={"system": prompt.system})
        if prompt.max_tokens and "max_tokens" not in teacher.model_fields_set:
            teacher = teacher.model_copy(update={"max_tokens": prompt.max_tokens})
        implied["teacher"] = teacher
    return source.model_copy(update=implied)
