"""A tool: a typed function, its JSON schema, and the validation of a model's arguments."""

import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from nightschool.core.errors import InputError


class Tool:
    def __init__(self, name: str, description: str, function: Callable[..., object]) -> None:
        self.name, self.description = name, " ".join(description.split())
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(function)  # type: ignore[arg-type]
            self.parameters: dict[str, Any] = self._adapter.json_schema()
        except (PydanticUserError, NameError) as error:
            raise InputError(
                f"The tool {name} has a parameter that JSON cannot hold: "
                f"{str(error).splitlines()[0]} Use str, int, float, bool, lists and the like."
            ) from None
        self.parameters.pop("additionalProperties", None)
        for each in self.parameters.get("properties", {}).values():
            each.pop("title", None)

    @classmethod
    def of(cls, name: str, function: Callable[..., object]) -> "Tool":
        """Make a tool of a user's function. The model is shown its signature and docstring."""
        parameters = inspect.signature(function).parameters.values()
        if not function.__doc__:
            raise InputError(f"The tool {name} needs a docstring, to tell the model what it does.")
        for each in parameters:
            by_name = each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
            if each.annotation is each.empty or not by_name:
                raise InputError(
                    f"A model cannot tell how to pass {each.name} to the tool {name}. Make it an "
                    f"ordinary parameter with a type, as in `{each.name}: str`."
                )
        if inspect.iscoroutinefunction(inspect.unwrap(function)):
            raise InputError(f"The tool {name} is async. Make it a plain function.")
        return cls(name, function.__doc__, function)

    @property
    def schema(self) -> dict[str, Any]:
        """The tool's JSON schema, in the form that chat templates take."""
        about = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": about}

    @property
    def text_parameter(self) -> str | None:
        """The name of the only parameter if it is a string, which needs no JSON between tags."""
        match list(self.parameters["properties"].items()):
            case [(name, {"type": "string"})]:
                return str(name)
        return None

    def __call__(self, arguments: Mapping[str, Any]) -> str:
        try:
            result = self._adapter.validate_python(arguments)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            return f"Error: {'; '.join(faults)}"
        if isinstance(result, str):
            return result
        try:
            return json.dumps(result, ensure_ascii=False, default=str)
        except (TypeError, ValueError, RecursionError) as error:
            return f"Error: the result cannot be written as JSON: {error}"
