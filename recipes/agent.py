"""The agent recipe's environment. A key has changed hands, and the model must ask after it."""

import random

from nightschool import Message, Problem, Step

HOPS = 3
NAMES = (
    *("Adam", "Alice", "Anna", "Ben", "Carl", "Clara", "David", "Emma"),
    *("Frank", "Grace", "Henry", "Jack", "Kate", "Laura", "Leo", "Lucy"),
    *("Maria", "Mark", "Paul", "Peter", "Rose", "Sam", "Sarah", "Tom"),
)
# Each hint names who has the key next, and someone else. In half of them, the other comes first.
HINTS = (
    "I gave it to {next} after {other} left.",
    "{next} took it while I was talking to {other}.",
    "I lent it to {next}, and not to {other}.",
    "{next} has it, whatever {other} says.",
    "I left it with {next}, who sits beside {other}.",
    "{next} borrowed it to let {other} in.",
    "It went to {next}, because {other} was away.",
    "{next} came for it before {other} did.",
    "{other} saw me hand it to {next}.",
    "{other} wanted it, but I gave it to {next}.",
    "Not {other}. It was {next} who took it.",
    "{other} told me to leave it with {next}, so I did.",
    "I could not find {other}, so {next} got it.",
    "While {other} was at lunch, {next} borrowed it.",
    "{other} never had it. Try {next}.",
    "I meant it for {other}, but {next} picked it up.",
)


class LostKey:
    def reset(self, problem: Problem) -> list[Message]:
        rng = random.Random(problem.seed)
        people = rng.sample(NAMES, 2 * HOPS)
        self.holders, self.found = people[:HOPS], 0
        self.hints = [
            rng.choice(HINTS).format(next=holder, other=other)
            for holder, other in zip(self.holders, people[HOPS:], strict=True)
        ]
        task = "Find the key. Reply with the name of the person to ask next."
        return [Message("system", task), Message("user", self.hints[0])]

    def step(self, reply: str) -> Step:
        named = [name for name in NAMES if name in reply]
        if named != [self.holders[self.found]]:
            return Step([Message("user", "I never had it.")])
        self.found += 1
        if self.found == HOPS:
            return Step(reward=1 / HOPS, done=True)
        return Step([Message("user", self.hints[self.found])], reward=1 / HOPS)

    def expert(self) -> str:
        return f"Ask {self.holders[self.found]}."
