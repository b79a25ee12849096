"""A lazily expanded tree of a declared type: its union members, fields, items and values.

It describes Python values, by field name, even of types that have no JSON Schema. `schema_tree` describes the
JSON that a model writes, which a validator may convert to a different structure.
"""

import collections.abc as abc
import dataclasses
import typing
from enum import Enum
from functools import cached_property
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, RootModel

from .._values import is_typed_dict

_WRAPPERS = (Annotated, typing.Required, typing.NotRequired, typing.ReadOnly)


class TypeNode:
    """A type, represented as the members of its union."""

    def __init__(self, *declared: Any) -> None:
        self.members = [member for annotation in declared for member in _get_union_members(annotation)]

    @cached_property
    def is_unconstrained(self) -> bool:
        """Whether a member is `Any` or `object`."""
        return any(member is Any or member is object for member in self.members)

    @cached_property
    def is_nullable(self) -> bool:
        return NoneType in self.members

    @cached_property
    def literals(self) -> list[Any]:
        return [
            value for member in self.members if get_origin(member) is Literal for value in get_args(member)
        ]

    @cached_property
    def fields(self) -> dict[str, TypeNode]:
        annotations_by_name: dict[str, list[Any]] = {}
        for member in self.members:
            for name, annotation in _get_field_types(member).items():
                annotations_by_name.setdefault(name, []).append(annotation)
        return {name: TypeNode(*annotations) for name, annotations in annotations_by_name.items()}

    @cached_property
    def json_keys(self) -> dict[str, str]:
        """The JSON key of each field that has an alias."""
        return {
            name: info.validation_alias
            for member in self.members
            for name, info in getattr(member, "__pydantic_fields__", {}).items()
            if isinstance(info.validation_alias, str)
        }

    @cached_property
    def item_type(self) -> TypeNode:
        """The item type of a list or a set. It has no members for any other type."""
        list_types = [
            member
            for member in self.members
            if _is_subclass(member, abc.Iterable) and not _is_subclass(member, _NON_LIST_ITERABLES)
        ]
        annotations = [
            annotation
            for member in list_types
            for annotation in get_args(member) or _get_field_types(member).values() or [Any]
        ]
        if self.is_unconstrained:
            annotations.append(Any)
        return TypeNode(*(annotation for annotation in annotations if annotation is not ...))

    @cached_property
    def has_fixed_length(self) -> bool:
        tuples = [member for member in self.members if _is_subclass(member, tuple) and member is not tuple]
        return any(... not in get_args(member) for member in tuples)

    @cached_property
    def value_type(self) -> TypeNode:
        """The value type of a mapping that is not a TypedDict."""
        mapping_types = [
            member
            for member in self.members
            if _is_subclass(member, abc.Mapping) and not is_typed_dict(member)
        ]
        annotations = [(get_args(member) or [Any])[-1] for member in mapping_types]
        if self.is_unconstrained:
            annotations.append(Any)
        return TypeNode(*annotations)

    def get_child(self, step: str | int) -> TypeNode:
        if isinstance(step, int):
            return self.item_type if self.item_type.members else self.value_type
        return self.fields.get(step) or self.value_type

    def can_contain(self, predicate: abc.Callable[[TypeNode], bool]) -> bool:
        """Return whether this type or any nested type is unconstrained or satisfies `predicate`."""
        queue, visited = [self], set()
        for type_node in queue:  # Grows during the iteration.
            if type_node.is_unconstrained or predicate(type_node):
                return True
            if type_node.members and repr(type_node.members) not in visited:
                visited.add(repr(type_node.members))
                queue += [*type_node.fields.values(), type_node.item_type, type_node.value_type]
        return False

    @property
    def is_text(self) -> bool:
        return any(
            _is_subclass(member, str) and not _is_subclass(member, Enum) for member in self.members
        ) or any(getattr(member, "__name__", "") == "EmailStr" for member in self.members)


_NON_LIST_ITERABLES = (str, bytes, abc.Mapping, BaseModel, Enum)


def _is_subclass(member: object, classes: type | tuple[type, ...]) -> bool:
    origin = get_origin(member) or member
    return isinstance(origin, type) and issubclass(origin, classes)


def _get_union_members(annotation: Any) -> list[Any]:
    origin = get_origin(annotation)
    if origin in _WRAPPERS:
        return _get_union_members(get_args(annotation)[0])
    if origin is UnionType:
        return [member for argument in get_args(annotation) for member in _get_union_members(argument)]
    for attribute in ("__value__", "__supertype__"):  # An alias, and a NewType.
        if hasattr(annotation, attribute):
            return _get_union_members(getattr(annotation, attribute))
    if _is_subclass(annotation, RootModel):
        return _get_union_members(annotation.model_fields["root"].annotation)
    if isinstance(annotation, typing.TypeVar | typing.ForwardRef | str):
        return [Any]
    return [NoneType if annotation is None else annotation]


def _get_field_types(member: Any) -> dict[str, Any]:
    origin = get_origin(member) or member
    if _is_subclass(origin, BaseModel):
        return {name: info.annotation for name, info in origin.model_fields.items()}
    if dataclasses.is_dataclass(origin) or is_typed_dict(origin) or hasattr(origin, "_fields"):
        try:
            return typing.get_type_hints(origin) or dict.fromkeys(getattr(origin, "_fields", ()), Any)
        except NameError:  # Unlike Pydantic, get_type_hints cannot resolve a function's local names.
            return dict.fromkeys(origin.__annotations__, Any)
    return {}
