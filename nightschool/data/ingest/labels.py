"""Finding the closed set of labels, in a first pass over every source that has any."""

from collections import Counter
from collections.abc import Sequence

from nightschool.config.stages.data import DataSettings
from nightschool.core.errors import InputError
from nightschool.data.formats.rows import Reading
from nightschool.data.ingest.read import Kept, read
from nightschool.data.sources.catalogue import catalogue
from nightschool.data.sources.origin import Origin
from nightschool.grading.graders import grader_class
from nightschool.types.problem import ACCEPTED, normalise

MOST_LABELS = 1000
"""With more different answers than this, a column probably holds free text."""


class LabelSets:
    """Gives each source its own `labels`, or else one set that all the sources share."""

    def __init__(self, data: DataSettings, origins: Sequence[Origin] | None) -> None:
        self._data, self._origins = data, origins
        self._shared: list[str] | None = None

    def of(self, origin: Origin) -> list[str]:
        if not _has_labels(origin):
            return []
        if origin.settings.labels:
            return sorted(set(origin.settings.labels))
        if self._shared is None:
            origins = self._origins or catalogue(origin.root, self._data.sources, origin.images)
            self._shared = self._found(origins)
        if origin.settings.unlabelled and len(self._shared) < 2:
            raise InputError(
                f"{origin.address} is unlabelled, and no other source shows what the labels are. "
                "List them in its labels."
            )
        return self._shared

    def _found(self, origins: Sequence[Origin]) -> list[str]:
        """Every label, in its commonest spelling where only letter case or spacing differs."""
        counts: Counter[str] = Counter()
        for origin in filter(_has_labels, origins):
            counts.update(origin.settings.labels or ())
            if origin.settings.labels or origin.settings.unlabelled:
                continue
            for row in read(origin, Reading(origin.address, origin.settings, self._data.limits)):
                if isinstance(row, Kept):
                    counts.update([row.problem.answer, *row.problem.extra.get(ACCEPTED, ())])
                if len(counts) > MOST_LABELS:
                    raise InputError(
                        f"With {origin.address} there are more than {MOST_LABELS:,} labels. Name "
                        "the right column in columns.answer, list the labels in labels, or set the "
                        "grader to exact if the answers are no closed set."
                    )
        rarest_first = sorted(counts, key=lambda label: (counts[label], label))
        return sorted({normalise(label): label for label in rarest_first}.values())


def _has_labels(origin: Origin) -> bool:
    return origin.readable and grader_class(origin.settings.grader).needs_labels
