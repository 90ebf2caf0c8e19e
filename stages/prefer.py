"""DPO: make the better of two responses likelier, on the user's pairs or on rounds of samples."""

import shutil
from collections.abc import Iterable, Sequence
from operator import attrgetter
from pathlib import Path

from nightschool.config.general import PromptSettings
from nightschool.config.runtime import RuntimeSettings
from nightschool.config.stages.training import PreferSettings
from nightschool.core.console import say
from nightschool.core.hashing import FileHashes
from nightschool.core.records import write_manifest
from nightschool.core.spool import Mapped, Spool
from nightschool.core.workspace import Workspace
from nightschool.data.ingest.preferences import read_preferences
from nightschool.data.training_set import TrainingSet
from nightschool.models.checkpoint import Checkpoint, folder_checkpoint, pass_on, stage_checkpoint
from nightschool.models.device import choose_device, free_training_memory
from nightschool.models.io import save_model, stored_dtype
from nightschool.models.warm_start import Start
from nightschool.rollouts.pair_sampler import PairSampler
from nightschool.rollouts.preference_pairs import NO_PAIRS, Pair, fitting_pairs, written_pair
from nightschool.rollouts.tools.chat_template import load_chat
from nightschool.training.distributed.launch import on_ranks
from nightschool.training.distributed.ranks import is_main_process
from nightschool.training.dpo import train_on_pairs
from nightschool.training.dpo_rounds import Round, round_seed, write_outputs
from nightschool.training.trainer.checkpoints import checkpoints_for, mark_complete, round_folder
from nightschool.training.trainer.loop import History


def run(
    workspace: Workspace,
    prefer: PreferSettings,
    prompt: PromptSettings,
    seed: int,
    runtime: RuntimeSettings,
    start: Start | None = None,
) -> None:
    model = stage_checkpoint(workspace, "sft")
    chat = load_chat(workspace.root, model, prompt)
    sampler = PairSampler(TrainingSet.of(workspace, start), chat, prefer, prompt, runtime)

    def pairs_for(model: Checkpoint, seed: int) -> Iterable[Pair]:
        if prefer.pairs:
            rows = read_preferences(workspace.root, prefer.pairs)
            return (written_pair(row, chat) for row in rows)
        return sampler.pairs(model, seed)

    def train(
        model: Checkpoint, pairs: Sequence[Pair], seed: int, destination: Path
    ) -> tuple[History, str]:
        tokens = Mapped(attrgetter("tokens"), pairs)
        checkpoints = checkpoints_for(workspace, "prefer", runtime, model.content, tokens)

        def learn() -> tuple[History, str]:
            result, history = train_on_pairs(model, chat, pairs, prefer, runtime, seed, checkpoints)
            if is_main_process():
                save_model(result, chat, destination, stored_dtype(model))
            return history, choose_device(runtime).type

        return on_ranks(learn, workspace, runtime)

    rounds: list[Round] = []
    warnings: list[str] = []
    for number in range(1, prefer.rounds + 1):
        folder = round_folder(workspace, "prefer", number, model.content, _tables(workspace))
        if folder.exists():
            say(f"Round {number} was trained by an earlier run.")
        else:
            if prefer.rounds > 1:
                say(f"Round {number} of {prefer.rounds}.")
            found = Spool(workspace.scratch(), pairs_for(model, round_seed(seed, number)))
            if rounds and not any(pair.length <= prefer.max_length for pair in found):
                why = "Every pair is over prefer.max_length" if found else NO_PAIRS[prefer.chosen]
                warnings.append(f"{why} in round {number}, so round {number - 1}'s model is kept.")
                say(f"warning: {warnings[-1]}")
                break
            if start and not found:  # A champion may well solve all of so few problems.
                _train_nothing(workspace, model, NO_PAIRS[prefer.chosen])
                return
            pairs = fitting_pairs(found, prefer.max_length, workspace.scratch(), prefer.chosen)
            # The last round's model is the stage's output, and is written only there.
            is_last = number == prefer.rounds
            destination = workspace.model("prefer") if is_last else folder / "model"
            history, device = train(model, pairs, round_seed(seed, number), destination)
            Round(folder, len(pairs), len(found) - len(pairs), history, device).write(pairs)
            if not is_last:
                mark_complete(folder)
                free_training_memory()
        rounds.append(Round.read(folder))
        if number < prefer.rounds:
            model = folder_checkpoint(workspace, folder / "model")

    if len(rounds) < prefer.rounds:
        shutil.copytree(model.location, workspace.model("prefer"))
    write_outputs(workspace.output("prefer"), rounds, warnings, numbered=prefer.rounds > 1)


def _tables(workspace: Workspace) -> list[str]:
    """The hashes of the tables from which pairs are sampled."""
    tables = workspace.split("train"), workspace.artifacts("difficulty") / "difficulty.parquet"
    return [FileHashes(workspace.state)(table) for table in tables if table.is_file()]


def _train_nothing(workspace: Workspace, model: Checkpoint, why: str) -> None:
    warning = f"{why}, so nothing is trained."
    say(f"warning: {warning}")
    pass_on(workspace, "prefer", model)
    counts = {"pairs": 0, "too_long": 0, "steps": 0}
    write_manifest(workspace.output("prefer"), counts, history=[], warnings=[warning])
