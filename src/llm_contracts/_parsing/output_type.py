"""An output type, with its validator and schema, each built once."""

import dataclasses
import typing
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import SchemaValidator

from .. import _prompt_templates as templates
from .._values import is_record, is_typed_dict, to_text, walk_values
from . import schema as schemas
from .alignment import Aligner
from .context import ParseContext
from .errors import ParseError
from .fast_path import build_fast_path_predicate
from .instances import SDK_PACKAGES, FixValidator, build_instance_preserving_validator, validate_instances
from .iterators import materialize_iterables
from .parser import Parser, ParseResult, extract_problems, trim_reply
from .reasoning import strip_reasoning
from .schema import Schema
from .schema_tree import SchemaNode, build_schema_tree
from .unions import find_selection_mismatches


class ResponseSchema:
    """The JSON Schema that a request specifies for its reply."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    @cached_property
    def root_node(self) -> SchemaNode:
        return build_schema_tree(self.schema)

    @cached_property
    def prompt_text(self) -> str:
        return schemas.format_schema(self.schema)

    @cached_property
    def object_rooted(self) -> ResponseSchema:
        """This schema with an object at the root, which some providers require."""
        if schemas.is_object(self.schema):
            return self
        return ResponseSchema(schemas.build_object_schema({schemas.ENVELOPE_KEY: self.schema}, self.schema))


class OutputType:
    def __init__(self, annotation: Any) -> None:
        raise_if_pydantic_v1(annotation)
        self.type = annotation
        self.is_sdk_response = (
            isinstance(annotation, type) and annotation.__module__.split(".")[0] in SDK_PACKAGES
        )
        self.is_any = annotation is Any or annotation is object
        config: Any = None if _has_own_config(self.type) else {"arbitrary_types_allowed": True}
        self.adapter: TypeAdapter[Any] = TypeAdapter(self.type, config=config)

    @cached_property
    def schema(self) -> Schema | None:
        """The JSON Schema, or None if the type has none and so cannot be requested from a model."""
        if self.is_any or self.is_sdk_response:
            return {"type": "string"}
        self.adapter.rebuild()
        try:
            return schemas.generate_schema(self.adapter)
        except PydanticUserError:
            return None

    @cached_property
    def response_schema(self) -> ResponseSchema | None:
        """The schema for the request, or None if the answer is plain text."""
        schema = self.schema
        if schema is None or (
            schema.get("type") == "string" and not {"enum", "const", "format"} & schema.keys()
        ):
            return None
        return ResponseSchema(schema)

    @cached_property
    def root_node(self) -> SchemaNode:
        """The root of the schema tree that a reply is parsed against."""
        assert self.response_schema
        # Only a union or a dict needs the extended parsing schema.
        if " | " not in self.response_schema.prompt_text and "<key" not in self.response_schema.prompt_text:
            return self.response_schema.root_node
        return build_schema_tree(schemas.generate_schema(self.adapter, is_for_parsing=True))

    @cached_property
    def _fast_path_predicate(self) -> Callable[[str], bool] | None:
        return build_fast_path_predicate(self.root_node)

    @cached_property
    def _is_lazy(self) -> bool:
        """Whether the type contains an `Iterable`."""
        self.adapter.rebuild()
        nodes = walk_values(self.adapter.core_schema)
        return any(type(node) is dict and node.get("type") == "generator" for node in nodes)

    @cached_property
    def can_derive_fields(self) -> bool:
        """Whether the type has a model validator or a post-init hook, which may derive a field."""
        self.adapter.rebuild()
        nodes = [value for value in walk_values(self.adapter.core_schema) if type(value) is dict]
        return any(
            node.get("post_init") or (str(node.get("type")).startswith("function-") and "ref" in node)
            for node in nodes
        )

    @cached_property
    def _fix_validator(self) -> FixValidator:
        return FixValidator(self.adapter)

    @cached_property
    def _instance_validator(self) -> SchemaValidator:
        self.adapter.rebuild()
        return build_instance_preserving_validator(self.adapter)

    def raise_if_no_schema(self) -> None:
        if self.schema is None:
            raise TypeError(
                f"A model cannot be asked for {self.type!r}, which has no JSON Schema. "
                "Use a Pydantic model, a dataclass or a TypedDict whose fields all have one."
            )

    def build_parser(self, context: ParseContext) -> Parser:
        validate = partial(self._run_validator, self.adapter.validate_json, context.validation_context)
        return Parser(self.root_node, validate, context, self._fast_path_predicate)

    def parse_reply(self, reply: str, context: ParseContext) -> ParseResult:
        """Parse the text `reply` into this type, or raise `ParseError`."""
        if self.response_schema:
            return self.build_parser(context).parse_reply(reply)
        full_text = trim_reply(reply)
        text = strip_reasoning(full_text)
        if full_text and not text:
            raise ParseError(templates.ONLY_REASONING)
        with _convert_validation_error(text):
            value = self._run_validator(self.adapter.validate_python, context.validation_context, text)
        return ParseResult(value, text, () if text == full_text else ("left out the reasoning",))

    def validate_value(self, value: Any, context: ParseContext) -> ParseResult:
        """Validate a Python `value` that a function body returned, or raise `ParseError`."""

        def validate_aligned_value(value: Any) -> Any:
            if self.is_any or self.is_sdk_response or not any(map(is_record, walk_values(value))):
                return self._run_validator(self.adapter.validate_python, context.validation_context, value)
            value = validate_instances(value, context.validation_context)
            return self._run_validator(
                self._instance_validator.validate_python, context.validation_context, value
            )

        return self._align_and_validate(value, context, validate_aligned_value)

    def prepare_fix(self, answer: Any, context: ParseContext) -> Callable[[Any], ParseResult]:
        """Return the function that validates a fixed value. Call this before `fix` runs on `answer`."""
        return partial(
            self._align_and_validate,
            context=context,
            validate=self._fix_validator.prepare_fix(answer, context.validation_context),
        )

    def _align_and_validate(
        self, value: Any, context: ParseContext, validate: Callable[[Any], Any]
    ) -> ParseResult:
        aligner = Aligner(context, is_from_text=False)
        answer, is_iterator = to_text(value), isinstance(value, Iterator)
        if self.response_schema:
            value = aligner.align_value(value, self.root_node)
        if aligner.problems:
            raise ParseError(*aligner.problems, answer=answer)
        with _convert_validation_error(answer):
            value = validate(value)
        if problems := find_selection_mismatches(value, aligner.selections):
            raise ParseError(*problems, answer=answer)
        return ParseResult(value, to_text(value) if is_iterator else answer, tuple(aligner.recoveries))

    def _run_validator(self, validate: Callable[..., Any], validation_context: object, value: Any) -> Any:
        value = validate(value, context=validation_context)
        return materialize_iterables(value) if self._is_lazy else value

    def has_type(self, target_type: type) -> bool:
        """Return whether `target_type` is this type or is nested in it."""
        return any(node is target_type for node in walk_values(self.adapter.core_schema))

    def is_subject_of(self, error: BaseException) -> bool:
        """Return whether `error` is a `ValidationError` for this type."""
        return isinstance(error, ValidationError) and error.title == self.adapter.validator.title


@contextmanager
def _convert_validation_error(answer: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise ParseError(*extract_problems(error), answer=answer) from None


def get_output_type(annotation: Any) -> OutputType:
    try:
        hash(annotation)
    except TypeError:
        return OutputType(annotation)
    # Unions and Literals compare equal in any order, but their schemas differ.
    return _get_cached_output_type(annotation, repr(annotation))


@lru_cache(maxsize=512)
def _get_cached_output_type(annotation: Hashable, annotation_repr: str) -> OutputType:
    return OutputType(annotation)


def raise_if_pydantic_v1(annotation: object) -> None:
    if isinstance(annotation, type) and any(
        base.__module__.startswith("pydantic.v1") for base in annotation.__mro__
    ):
        raise TypeError(
            f"{annotation.__name__} is a pydantic.v1 model, which cannot be an output type. "
            "Use `from pydantic import BaseModel` instead of `from pydantic.v1 import BaseModel`."
        )
    for argument in typing.get_args(annotation):
        raise_if_pydantic_v1(argument)


def _has_own_config(annotation: object) -> bool:
    if typing.get_origin(annotation) is typing.Annotated:
        annotation = typing.get_args(annotation)[0]
    return (
        (isinstance(annotation, type) and issubclass(annotation, BaseModel))
        or dataclasses.is_dataclass(annotation)
        or is_typed_dict(annotation)
    )
