"""What a slow environment adds to a batch of episodes, against the wait of one episode.

    python benchmarks/waiting.py

The smoke recipe's base model plays the same episodes with and without a pause in each step.
"""

import tempfile
import time
from pathlib import Path
from statistics import median

from seeds import one_quiet_thread
from turns import MAX_TOKENS, quizzes

from nightschool.engines.torch.engine import TorchEngine
from nightschool.examples.sums import digit_sums
from nightschool.examples.tiny_model import write_tiny_models
from nightschool.grading.graders import Graders
from nightschool.models.chat.chat_template import ChatFormat
from nightschool.models.checkpoint import Checkpoint
from nightschool.models.io import load_model
from nightschool.rollouts.episodes import Episode, run_episodes
from nightschool.rollouts.renderers import TokenRenderer
from nightschool.types.sampling import Sampling

EPISODES, PAUSE, TRIALS = 64, 0.2, 7


def main(folder: Path) -> None:
    write_tiny_models(folder)
    base = Checkpoint(str(folder / "base"), None, "")
    chat, graders = ChatFormat.load(base, system=""), Graders(Path(__file__).parent)
    engine = TorchEngine(load_model(base), chat, EPISODES)

    def play(pause: float) -> tuple[float, int]:
        """The seconds that the batch takes, and the turns of its longest episode."""
        tasks = quizzes(list(digit_sums(pretraining=False)), EPISODES, seconds=pause)
        episodes, greedy = [*map(Episode, tasks)], Sampling(MAX_TOKENS, 0.0)
        started = time.perf_counter()
        played = run_episodes(engine, TokenRenderer(chat), episodes, greedy, graders)
        return time.perf_counter() - started, max(len(each.turns) for each in played)

    wait = PAUSE * play(0.0)[1]
    added = sorted(play(PAUSE)[0] - play(0.0)[0] for _ in range(TRIALS))
    print(
        f"One episode waits {wait:.1f} s. Waiting adds {median(added):.2f} s to {EPISODES} of them "
        f"({added[0]:.2f} to {added[-1]:.2f}), which is {median(added) / wait:.2f} times as much."
    )


if __name__ == "__main__":
    one_quiet_thread()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
