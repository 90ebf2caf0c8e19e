"""The types that a custom grader or reward is written against. Every other name is private."""

from nightschool.types.problem import Problem
from nightschool.types.verdict import Grader, Reward, Verdict

__all__ = ["Grader", "Problem", "Reward", "Verdict"]
