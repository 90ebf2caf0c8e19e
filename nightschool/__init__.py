"""The types that a custom grader is written against. Every other name is private."""

from nightschool.data.problem import Problem
from nightschool.grading.verdict import Grader, Verdict

__all__ = ["Grader", "Problem", "Verdict"]
