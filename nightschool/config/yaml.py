"""Reading the user's YAML files as DVC does: version 1.2, in which `1e-5` is a number."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.emitter import RoundTripEmitter
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from nightschool.core.errors import InputError
from nightschool.core.records import has_merge_conflict

_CURE = "Correct it, or put back a copy."


def read_yaml(path: Path, *, keep_comments: bool = False) -> Any:
    try:
        text = path.read_bytes()
        return yaml_codec(keep_comments).load(text.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path.name} is not UTF-8 text. Save it as UTF-8.") from None
    except MarkedYAMLError as error:
        if has_merge_conflict(text):
            raise InputError(
                f"{path.name} holds an unresolved merge conflict. Keep one side of each, and "
                "delete git's <<<<<<<, ======= and >>>>>>> lines."
            ) from None
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path.name}{line} is not valid YAML: {error.problem}. {_CURE}") from None
    except (YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path.name} is not valid YAML: {error}. {_CURE}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def yaml_codec(keep_comments: bool) -> YAML:
    codec = YAML(typ="rt" if keep_comments else "safe", pure=True)
    codec.Emitter = _QuotingEmitter
    codec.preserve_quotes = True
    codec.width = 4096
    codec.indent(mapping=2, sequence=4, offset=2)
    return codec


class _QuotingEmitter(RoundTripEmitter):
    """DVC's parser refuses a bare `plugins/mine.py:grade` or `what?` between brackets or braces."""

    def analyze_scalar(self, scalar: Any) -> Any:
        analysis = super().analyze_scalar(scalar)
        analysis.allow_flow_plain &= not {":", "?"} & set(scalar)
        return analysis
