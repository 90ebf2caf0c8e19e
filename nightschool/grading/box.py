"""The `box` grader: a box that overlaps the reference, or a click inside it."""

import re

from nightschool.config.images import BoxSettings
from nightschool.grading.extract.json_text import write_json
from nightschool.grading.extract.parsed_answer import ParsedAnswerGrader, UnreadableError
from nightschool.types.problem import IMAGE_SIZE, Problem

Coordinates = tuple[float, ...]

_NUMBER = r"-?\d{1,9}(?:\.\d{1,20})?"
_NUMBERS = re.compile(rf"(?<![\w.]){_NUMBER}(?:[\s,()\[\]]{{1,8}}{_NUMBER}){{1,16}}(?!\w)")


class BoxGrader(ParsedAnswerGrader[Coordinates]):
    """A problem's `extra` has its image's size and the `box` settings.

    Values are in the model's coordinates, and are compared in the image's own pixels.
    """

    structured = True
    needs_image = True
    references_are_answers = False

    def parse(self, problem: Problem, text: str) -> Coordinates:
        is_click = _settings(problem).answer == "click"
        numbers = _numbers(text)
        if len(numbers) != (2 if is_click else 4):
            raise UnreadableError(f"is not {_shape(problem)}")
        return numbers

    def spell(self, value: Coordinates) -> str:
        return write_json([int(each) if each == int(each) else each for each in value])

    def reference(self, problem: Problem) -> Coordinates:
        left, top, right, bottom = box = _wanted(problem)
        settings, centre = _settings(problem), ((left + right) / 2, (top + bottom) / 2)
        pixels = centre if settings.answer == "click" else box
        digits = 3 if settings.scale and settings.scale < 100 else 0
        units = zip(pixels, 2 * _pixels_a_unit(problem), strict=False)
        return tuple(round(each / unit, digits) for each, unit in units)

    def compare(self, problem: Problem, value: Coordinates) -> tuple[float, str]:
        left, top, right, bottom = wanted = _wanted(problem)
        given = [x * unit for x, unit in zip(value, 2 * _pixels_a_unit(problem), strict=False)]
        if len(given) == 2:
            is_inside = left <= given[0] <= right and top <= given[1] <= bottom
            return float(is_inside), f"the click is {'inside' if is_inside else 'outside'} the box"
        overlap = intersection_over_union(tuple(given), wanted)
        score = 1.0 if overlap >= _settings(problem).overlap else overlap
        return score, f"its overlap with the reference is {overlap:.2f}"

    def read_prose(self, problem: Problem, text: str) -> str | None:
        """The only list of numbers, since a reply that tries several has chosen none."""
        lists = set(_NUMBERS.findall(text))
        return lists.pop() if len(lists) == 1 else None

    def describe_answer(self, problem: Problem) -> str:
        width, height = (
            [_settings(problem).scale] * 2 if _settings(problem).scale else _size(problem)
        )
        return f"The answer is {_shape(problem)}, where the image ends at [{width:g}, {height:g}]."


def intersection_over_union(one: Coordinates, other: Coordinates) -> float:
    shared = _area((*map(max, one[:2], other[:2]), *map(min, one[2:], other[2:])))
    return shared / (_area(one) + _area(other) - shared)


def _area(box: Coordinates) -> float:
    return max(0.0, box[2] - box[0]) * max(0.0, box[3] - box[1])


def _wanted(problem: Problem) -> Coordinates:
    if problem.answer.startswith("{") or len(box := _numbers(problem.answer)) != 4:
        raise UnreadableError("is not a list of four numbers")
    left, top, right, bottom = box
    if _settings(problem).reference == "size":
        right, bottom = left + right, top + bottom
    width, height = _size(problem)
    if max(box) <= 1:
        raise UnreadableError("is in fractions of the image, and not in pixels")
    if not (-1 <= left < right <= width + 1 and -1 <= top < bottom <= height + 1):
        raise UnreadableError(f"is no box within {width} by {height} pixels. See box.reference")
    return left, top, right, bottom


def _numbers(text: str) -> Coordinates:
    return tuple(float(each) for each in re.findall(rf"(?<![\w.]){_NUMBER}(?!\w)", text))


def _settings(problem: Problem) -> BoxSettings:
    return BoxSettings.model_validate(problem.extra.get("box", {}))


def _size(problem: Problem) -> tuple[int, int]:
    if IMAGE_SIZE not in problem.extra:
        raise UnreadableError("has no image")
    width, height = problem.extra[IMAGE_SIZE]
    return width, height


def _pixels_a_unit(problem: Problem) -> tuple[float, float]:
    (width, height), scale = _size(problem), _settings(problem).scale
    return (width / scale, height / scale) if scale else (1.0, 1.0)


def _shape(problem: Problem) -> str:
    return "[x, y]" if _settings(problem).answer == "click" else "[left, top, right, bottom]"
