"""How problems are deduplicated and split."""

from nightschool.config.section import Section


class Splits(Section):
    dev: float = 0.05
    gate: float = 0.05
    test: float = 0.1


class CurateSettings(Section):
    splits: Splits = Splits()
