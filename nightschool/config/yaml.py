"""Reading the user's YAML files as DVC does: version 1.2, in which `1e-5` is a number."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from nightschool.core.errors import InputError


def read_yaml(path: Path, *, keep_comments: bool = False) -> Any:
    try:
        return yaml_codec(keep_comments).load(path.read_bytes().decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path.name} is not UTF-8 text. Save it as UTF-8.") from None
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path.name}{line} is not valid YAML: {error.problem}.") from None
    except (YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path.name} is not valid YAML: {error}.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def yaml_codec(keep_comments: bool) -> YAML:
    codec = YAML(typ="rt" if keep_comments else "safe", pure=True)
    codec.preserve_quotes = True
    codec.width = 4096
    codec.indent(mapping=2, sequence=4, offset=2)
    return codec
