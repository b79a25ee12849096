"""A function that a model may call: its specification, and the parsing of its arguments."""

import inspect
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from types import MethodType
from typing import Annotated, Any, NotRequired, TypedDict

from pydantic import ConfigDict, Field, with_config
from pydantic.fields import FieldInfo
lazy import docstring_parser

from .._parsing.context import ParseContext
from .._parsing.output_type import OutputType
from .._parsing.schema import resolve_reference
from .._providers.base import ToolSpec
from .._secrets import is_secret_name, redact_secrets
from .._values import walk_values
from .contract import CONTRACT_ATTRIBUTE, Contract
from .signatures import get_signature, resolve_parameter_types

_SHORT_CREDENTIAL_NAME = re.compile(r"(?i)(?:^|_)(?:pin|passcode|otp|pw|cvv)(?:_|$)")
_SHORT_WORDS_PATTERN = re.compile(r"[A-Za-z _-]{0,24}")


@dataclass(frozen=True, eq=False)
class Tool:
    function: Callable[..., Any]

    @cached_property
    def _layers(self) -> list[Any]:
        """`function` and each callable that it wraps through partials, bound methods and decorators."""
        layers: list[Any] = [self.function]
        for layer in layers:  # Grows during the iteration.
            if isinstance(layer, partial):
                layers.append(layer.func)
            elif isinstance(layer, MethodType):
                layers.append(layer.__func__)
            elif hasattr(layer, "__wrapped__"):
                layers.append(layer.__wrapped__)
            elif not hasattr(layer, "__name__"):
                layers.append(type(layer).__call__)
        return layers

    @cached_property
    def _named_layer(self) -> Any:
        """The outermost layer that defines its name. For a callable object, that is its class."""
        for layer, inner in zip(self._layers, [*self._layers[1:], None], strict=True):
            is_wrapper = isinstance(layer, partial) or (
                hasattr(layer, CONTRACT_ATTRIBUTE) and inner is not None
            )
            if not is_wrapper:
                return layer if hasattr(layer, "__name__") else type(layer)
        return self._layers[-1]

    @cached_property
    def name(self) -> str:
        name: str = self._named_layer.__name__
        if not re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name, re.ASCII):
            raise TypeError(f"A model cannot call a tool named {name!r}. Use a `def` with a plain name.")
        return name

    @cached_property
    def contract(self) -> Contract | None:
        """The contract of any layer, including one below another decorator."""
        return next(
            (
                getattr(layer, CONTRACT_ATTRIBUTE)[0]
                for layer in self._layers
                if hasattr(layer, CONTRACT_ATTRIBUTE)
            ),
            None,
        )

    @property
    def is_async(self) -> bool:
        return any(map(inspect.iscoroutinefunction, self._layers))

    @cached_property
    def _signature(self) -> inspect.Signature:
        """The parameters that the model supplies. Those that a partial has bound are excluded."""
        signature = get_signature(self.function)
        bound_names = {
            name for layer in self._layers if isinstance(layer, partial) for name in layer.keywords
        }
        if inspect.isasyncgenfunction(self._layers[-1]):
            raise TypeError(f"The tool {self.name}() is an async generator. Have it return a list.")
        for parameter in signature.parameters.values():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise TypeError(f"The tool {self.name}() takes `{parameter}`. Name each of its parameters.")
        return signature.replace(
            parameters=[
                parameter for parameter in signature.parameters.values() if parameter.name not in bound_names
            ]
        )

    @cached_property
    def _definition(self) -> tuple[ToolSpec, ToolSpec, OutputType]:
        return _build_definition(
            self._layers[-1],
            self.name,
            self._named_layer.__doc__ or self._layers[-1].__doc__,
            tuple(self._signature.parameters),
        )

    @property
    def spec(self) -> ToolSpec:
        return self._definition[0]

    @property
    def recorded_spec(self) -> ToolSpec:
        """`spec` as a recording stores it, with every default that is not a known credential."""
        return self._definition[1]

    @property
    def arguments_type(self) -> OutputType:
        return self._definition[2]

    def build_call_key(self, arguments_json: str) -> str:
        """Return the key that identifies a call: `arguments_json` without values that equal their default."""
        properties = self.recorded_spec.parameters.get("properties", {})
        parameters = self._signature.parameters
        arguments = {
            name: value
            for name, value in json.loads(arguments_json, parse_float=_parse_number).items()
            if value != properties[name].get("default", ...)
            and not (value is parameters[name].default is None)
        }
        return json.dumps([self.name, arguments], sort_keys=True)

    def get_visible_arguments(self, arguments: dict[str, Any], arguments_json: str) -> dict[str, Any]:
        """Return `arguments` without the defaults that the model neither wrote nor received."""
        names, properties = json.loads(arguments_json).keys(), self.spec.parameters.get("properties", {})
        return {
            name: value
            for name, value in arguments.items()
            if name in names or value is None or "default" in properties.get(name, {})
        }

    def parse_arguments(self, text: str, context: ParseContext) -> tuple[dict[str, Any], str]:
        """Return the arguments with their defaults, and the JSON they were parsed from.

        Raises `ParseError`.
        """
        parse_result = self.arguments_type.parse_reply(text.strip() or "{}", context)
        return self.apply_defaults(parse_result.value), parse_result.answer

    def apply_defaults(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return {
            name: arguments.get(name, parameter.default)
            for name, parameter in self._signature.parameters.items()
        }

    def bind_arguments(self, arguments: dict[str, Any]) -> partial[Any]:
        positional_names = [
            name
            for name, parameter in self._signature.parameters.items()
            if parameter.kind is parameter.POSITIONAL_ONLY
        ]
        kwargs = {name: value for name, value in arguments.items() if name not in positional_names}
        return partial(self.function, *(arguments[name] for name in positional_names), **kwargs)


@lru_cache(maxsize=256)
def _build_definition(
    definition: Any, name: str, raw_docstring: str | None, names: tuple[str, ...]
) -> tuple[ToolSpec, ToolSpec, OutputType]:
    docstring = docstring_parser.parse(inspect.cleandoc(raw_docstring or ""))
    descriptions = {parameter.arg_name: parameter.description for parameter in docstring.params}
    parameters, annotations = get_signature(definition).parameters, resolve_parameter_types(definition, names)
    fields: dict[str, Any] = {}
    for key in names:
        annotation, default = annotations[key], parameters[key].default
        if isinstance(default, FieldInfo):  # Pydantic then fills in the default itself.
            fields[key] = Annotated[annotation, default]
            continue
        if descriptions.get(key):
            annotation = Annotated[annotation, Field(description=descriptions[key])]
        if isinstance(default, str | int | float):
            annotation = Annotated[annotation, Field(json_schema_extra={"default": default})]
        fields[key] = annotation if default is inspect.Parameter.empty else NotRequired[annotation]
    create_typed_dict: Any = TypedDict
    output = OutputType(
        with_config(ConfigDict(extra="forbid", arbitrary_types_allowed=True))(create_typed_dict(name, fields))
    )
    if output.schema is None:
        raise TypeError(
            f"A model cannot write every argument of the tool {name}(), since a type has no JSON Schema. "
            "Bind that one with functools.partial."
        )
    schema = {
        key: value for key, value in resolve_reference(output.schema, output.schema).items() if key != "title"
    }
    description = "\n\n".join(filter(None, [docstring.short_description, docstring.long_description]))
    request_schema, recorded_schema = (
        _remove_defaults(schema, _is_possible_credential),
        _remove_defaults(schema, _is_credential),
    )
    return ToolSpec(name, description, request_schema), ToolSpec(name, description, recorded_schema), output


def _parse_number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def _remove_defaults(schema: Any, should_remove: Callable[[str, dict[str, Any]], bool]) -> Any:
    """Return `schema` without the default of each property, at any depth, for which `should_remove`."""
    if isinstance(schema, list):
        return [_remove_defaults(item, should_remove) for item in schema]
    if not isinstance(schema, dict):
        return schema
    result = {key: _remove_defaults(value, should_remove) for key, value in schema.items()}
    properties = result.get("properties", {}) if result.get("type") == "object" else {}
    for name, field in properties.items():
        if "default" in field and should_remove(name, field):
            del field["default"]
    return result


def _is_credential(name: str, field: dict[str, Any]) -> bool:
    default = field["default"]
    if not default or isinstance(default, bool):
        return False
    names = [name, *(key for value in walk_values(default) if isinstance(value, dict) for key in value)]
    return any(map(is_secret_name, names)) or redact_secrets(str(default)) != str(default)


def _is_possible_credential(name: str, field: dict[str, Any]) -> bool:
    """Return whether the default of `field` could be a credential.

    Any string could, except for an enum or const value and a few plain words.
    """
    texts = [value for value in walk_values(field["default"]) if isinstance(value, str)]
    is_plain = "enum" in field or "const" in field or all(map(_SHORT_WORDS_PATTERN.fullmatch, texts))
    return _is_credential(name, field) or not is_plain or _SHORT_CREDENTIAL_NAME.search(name) is not None


def partition_tools(items: Iterable[Any]) -> tuple[dict[str, Tool], list[Any]]:
    """Split `items` into functions by name, and tool definitions in the provider's format."""
    tools: dict[str, Tool] = {}
    provider_tools = []
    for item in items:
        if hasattr(item, "invoke") and hasattr(item, "args_schema"):
            raise TypeError(f"{item.name} is a LangChain tool. Give prompt() the plain function.")
        if not callable(item):
            provider_tools.append(item)
            continue
        tool = Tool(item)
        if tool.name in tools:
            raise TypeError(f"Two tools are named {tool.name}. Give each its own name.")
        tools[tool.name] = tool
    return tools, provider_tools
