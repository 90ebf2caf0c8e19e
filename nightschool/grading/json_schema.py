"""Checking a JSON value against a user's JSON Schema, with nothing fetched from anywhere."""

import json
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from pydantic import JsonValue
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from nightschool.core.errors import InputError
from nightschool.core.text import excerpt


class Schema:
    """A schema, from its JSON text. A faulty one is an InputError."""

    def __init__(self, text: str) -> None:
        schema = json.loads(text)
        try:
            if not isinstance(schema, dict) or not isinstance(schema.get("$schema", ""), str):
                raise _faulty("it must be an object, whose $schema is a text")
            kind = validator_for(schema, default=Draft202012Validator)
            kind.check_schema(schema)
        except SchemaError as error:
            raise _faulty(f"{excerpt(error.message)}, at {error.json_path}") from None
        # Without a registry of its own, jsonschema would download what a $ref names.
        registry: Registry[Any] = Registry()
        root = Resource.from_contents(schema, default_specification=DRAFT202012)
        _resolve_all(root, registry.resolver_with_root(root))
        self._validator = kind(schema, registry=registry)

    def violation(self, value: JsonValue) -> str | None:
        """How the value fails to meet the schema, or None if it meets it."""
        try:
            error = best_match(self._validator.iter_errors(value))
        except Unresolvable as unresolvable:
            raise _not_within(unresolvable.ref) from None
        except RecursionError:
            raise _faulty("a $ref leads back to itself") from None
        except OverflowError:
            return "a number is too large"
        return error and f"{excerpt(error.message)}, at {excerpt(error.json_path)}"


def _resolve_all(resource: Resource[Any], resolver: Any) -> None:
    """Follow each $ref now. Validation follows one only when some answer reaches it."""
    if isinstance(resource.contents, dict) and (ref := resource.contents.get("$ref")):
        try:
            resolver.lookup(ref)
        except (Unresolvable, ValueError):
            raise _not_within(ref) from None
    for each in resource.subresources():
        _resolve_all(each, resolver.in_subresource(each))


def _not_within(ref: str) -> InputError:
    return InputError(
        f"The json_schema refers to {excerpt(ref)}, which is not within it. Schemas are never "
        "fetched, so copy that one under $defs, and refer to it as #/$defs/NAME."
    )


def _faulty(why: str) -> InputError:
    return InputError(f"The json_schema is not a valid JSON Schema: {why}. Correct it.")
