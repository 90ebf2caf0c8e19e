"""The environment that benchmarks/turns.py and benchmarks/waiting.py have a tiny model play."""

import time

from nightschool import Message, Problem, Step


class Quiz:
    """Asks the row's sums in turn, each until it is answered. Each earns an equal share of 1."""

    def __init__(self, seconds: float = 0.0) -> None:
        self.seconds = seconds

    def reset(self, problem: Problem) -> list[Message]:
        self.left = problem.row["sums"]
        self.share = 1 / len(self.left)
        return [Message("user", self.left[0]["question"])]

    def step(self, reply: str) -> Step:
        time.sleep(self.seconds)
        is_right = reply.endswith(f"\\boxed{{{self.left[0]['answer']}}}")
        self.left = self.left[is_right:]
        asked = [Message("user", each["question"]) for each in self.left[:1]]
        return Step(asked, reward=self.share * is_right, done=not self.left)

    def expert(self) -> str:
        return str(self.left[0]["solution"])
