"""The `user` environment: a frozen model plays a user who knows the problem's question."""

from collections.abc import Callable
from dataclasses import dataclass

from nightschool.config.answer_format import PLAIN
from nightschool.config.environments import EpisodeSettings, SimulatedUser
from nightschool.grading.extract.forms import find_answer, forms_of
from nightschool.grading.graders import Graders
from nightschool.types.env import Step
from nightschool.types.message import Message
from nightschool.types.problem import ENVIRONMENT, OWN_WORDS, Problem

DONE = "[DONE]"
ROLE = (
    "You are a person who is talking to an assistant. Your situation is below. Write only your own "
    "next message, and keep it short. Give a detail only when you are asked for it, and make "
    f"nothing up. When you need nothing more, write {DONE}.\n\n"
)
GREETING = "Hello. How can I help you?"


@dataclass(frozen=True)
class Consultation:
    """A step that waits for a frozen model. The episode loop asks for many of them in one batch."""

    user: SimulatedUser
    content: str | None
    """The hash that the model had when the problems were read."""
    conversation: tuple[Message, ...]
    seed: int
    then: Callable[[str], Step]


class UserEnv:
    """The policy never sees the question. The episode ends with its answer, or the user's leave."""

    def __init__(self, settings: EpisodeSettings, graders: Graders) -> None:
        assert settings.user
        self._user = settings.user

    def reset(self, problem: Problem) -> Consultation:
        self._problem = problem
        start, end = problem.extra.get(OWN_WORDS, (0, len(problem.question)))
        # What the source adds to every question, such as the answer's form, is for the policy.
        shared = (problem.question[:start].strip(), problem.question[end:].strip())
        system = [Message("system", text) for text in shared if text]
        self._conversation = [Message("system", ROLE + problem.question[start:end])]
        return self._consult(
            GREETING, lambda said: Step([*system, *problem.history, Message("user", said)])
        )

    def step(self, reply: str) -> Step | Consultation:
        marked = [form for form in forms_of(self._problem) if form != PLAIN]
        if marked and find_answer(marked, reply).answer:
            return Step(done=True)
        return self._consult(reply, lambda said: Step([Message("user", said)], done=DONE in said))

    def _consult(self, heard: str, step: Callable[[str], Step]) -> Consultation:
        """To the frozen model, the policy is the user."""
        self._conversation.append(Message("user", heard))

        def then(said: str) -> Step:
            self._conversation.append(Message("assistant", said))
            return step(said)

        content = self._problem.extra[ENVIRONMENT].get("hash")
        asked = tuple(self._conversation)
        return Consultation(self._user, content, asked, self._problem.seed, then)
