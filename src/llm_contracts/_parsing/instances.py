"""Validate values that have already passed through a validator, or have bypassed validation.

Pydantic does not revalidate an instance, although a dataclass, `model_construct`, `model_copy` and assignment
all skip validation. Full revalidation would run the user's validators twice, and one that converts dollars to
cents would turn 1 into 10,000. This module therefore builds a validator from the type's core schema with the
user's validators removed.
"""

import contextlib
import copy
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import SchemaValidator
from pydantic_core import core_schema as core

from .._values import get_children, get_fields, is_record

SDK_PACKAGES = ("openai", "anthropic", "langchain_core", "google")
_CHILD_SCHEMA_KEYS = {
    *("schema", "items_schema", "keys_schema", "values_schema", "extras_schema", "definitions", "steps"),
    *("lax_schema", "strict_schema", "json_schema", "python_schema", "choices", "fields"),
}
_JSON_TYPES = (str, int, float, bool, list, dict, type(None))
_TYPE_ERROR_SUFFIXES = ("_type", "_parsing", "literal_error", "enum", "missing")
type CoreSchemaNode = dict[str, Any]


@dataclass
class _FixState:
    """Each validator's results from before a fix. A value in `results` is not validated again."""

    is_before_fix: bool = True
    results: set[tuple[int, int]] = field(default_factory=set)


_current_fix_state: ContextVar[_FixState | None] = ContextVar("llm_contracts_fixing", default=None)


def validate_instances(value: Any, validation_context: object) -> Any:
    """Return `value` with the fields of each nested instance validated, or raise `ValidationError`."""
    if is_record(value):
        validator = _build_instance_validator(type(value))  # type: ignore[arg-type]
        return validator.validate_python([value], context=validation_context)[0] if validator else value
    if type(value) in (dict, frozendict):
        return type(value)({key: validate_instances(item, validation_context) for key, item in value.items()})
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(validate_instances(item, validation_context) for item in value)
    return value


def build_instance_preserving_validator(adapter: TypeAdapter[Any]) -> SchemaValidator:
    """Return a validator for `adapter` whose model validators cannot mutate an existing instance.

    Pydantic reruns model validators on an instance. Here they receive a copy, and may still reject it.
    """

    def rewrite_node(node: CoreSchemaNode) -> Any:
        inner = node
        while inner["type"] in ("function-after", "function-wrap"):
            inner = inner["schema"]
        if inner is node or "ref" not in node or not hasattr(inner.get("cls"), "__pydantic_validator__"):
            return _rewrite_children(node, rewrite_node)

        def validate_copy(value: Any, handler: core.ValidatorFunctionWrapHandler) -> Any:
            if not isinstance(value, inner["cls"]):
                return handler(value)
            handler(_copy_value(value))
            return value

        return core.no_info_wrap_validator_function(validate_copy, _strip_ref(node), ref=node["ref"])

    return SchemaValidator(rewrite_node(dict(adapter.core_schema)))


class FixValidator:
    """Validates the result of a `fix`. A user validator may reject a new value, but cannot change it."""

    def __init__(self, adapter: TypeAdapter[Any]) -> None:
        self._validator = _SchemaRewriter(adapter.core_schema, is_fix=True).build_validator()

    def prepare_fix(self, answer: Any, validation_context: object) -> Callable[[Any], Any]:
        """Return the function that validates the fixed value.

        Call this before the fix runs, since the fix may mutate `answer`.
        """
        fix_state = _FixState()

        def validate_fix(value: Any) -> Any:
            token = _current_fix_state.set(fix_state)
            try:
                return self._validator.validate_python(value, context=validation_context)
            finally:
                _current_fix_state.reset(token)

        with contextlib.suppress(ValidationError):
            validate_fix(answer)
        fix_state.is_before_fix = False
        return validate_fix


@lru_cache(maxsize=512)
def _build_instance_validator(record_type: Any) -> SchemaValidator | None:
    # Wrap the type in a list, since `TypeAdapter` rejects `config` for a model or a dataclass.
    try:
        adapter = TypeAdapter(list[record_type], config={"arbitrary_types_allowed": True})
        adapter.rebuild()
    except PydanticUserError, NameError:
        return None
    return _SchemaRewriter(adapter.core_schema, is_fix=False).build_validator()


class _SchemaRewriter:
    def __init__(self, root: Any, is_fix: bool) -> None:
        self._root, self._is_fix = root, is_fix

    def build_validator(self) -> SchemaValidator:
        return SchemaValidator(self._rewrite_node(self._root, is_validated=True))

    def _rewrite_node(self, node: Any, is_validated: bool) -> Any:
        node_type = node["type"]
        if node_type in ("model", "dataclass"):
            return self._rewrite_class_schema(node)
        node = _rewrite_children(node, partial(self._rewrite_node, is_validated=is_validated))
        if node_type == "generator":
            return node | {"type": "list"}
        if node_type == "default":
            return node | {"validate_default": False}
        if is_validated and (
            node_type == "json" or (node_type.startswith("function-") and _is_user_validator(node))
        ):
            return _strip_validator(node) | _extract_ref(node)
        return node

    def _rewrite_class_schema(self, node: CoreSchemaNode) -> Any:
        record_type = node["cls"]
        was_validated = self._is_fix or hasattr(record_type, "__pydantic_validator__")
        inner = node["schema"]
        while not node.get("root_model") and "fields" not in inner:
            inner = inner["schema"]
        if node.get("root_model"):
            schemas = {"root": inner}
        elif node["type"] == "model":
            schemas = {name: field_schema["schema"] for name, field_schema in inner["fields"].items()}
        else:
            schemas = {
                field_schema["name"]: field_schema["schema"]
                for field_schema in inner["fields"]
                if not field_schema.get("init_only")
            }
        fields = {
            name: core.typed_dict_field(self._rewrite_node(schema, was_validated))
            for name, schema in schemas.items()
        }
        config = node.get("config", {}) | {"extra_fields_behavior": "ignore"}
        defaults = {name: schema["default"] for name, schema in schemas.items() if "default" in schema}
        definitions = self._root.get("definitions", [])
        class_schema = _strip_ref(node)
        get_full_validator = cache(
            lambda: SchemaValidator(core.definitions_schema(class_schema, definitions))
        )

        def validate_instance(
            value: Any, validate_fields: core.ValidatorFunctionWrapHandler, info: core.ValidationInfo
        ) -> Any:
            if self._is_fix and type(value) is dict and value.keys() <= schemas.keys():
                # For example `{**result.model_dump(), ...}`.
                if hasattr(record_type, "model_construct"):
                    return record_type.model_construct(**validate_fields(value))
                if not hasattr(record_type, "__pydantic_validator__"):
                    return record_type(**validate_fields(value))
            if not isinstance(value, record_type):
                return get_full_validator().validate_python(value, context=info.context)
            # SDKs build their objects from unvalidated provider data.
            if record_type.__module__.partition(".")[0] in SDK_PACKAGES:
                return value
            original_fields = get_fields(value)
            # Pydantic does not validate a default, as in `count: int = None`.
            validated_fields = validate_fields(
                {name: item for name, item in original_fields.items() if item is not defaults.get(name, ...)}
            )
            changed_names = [
                name
                for name in validated_fields
                if name in original_fields
                and _compute_fingerprint(validated_fields[name])
                != _compute_fingerprint(original_fields[name])
            ]
            if changed_names:
                value = copy.copy(value)
            for name in changed_names:
                object.__setattr__(value, name, validated_fields[name])
            return value

        schema = core.typed_dict_schema(fields, config=config)
        return core.with_info_wrap_validator_function(validate_instance, schema, ref=node.get("ref"))


def _rewrite_children(node: CoreSchemaNode, rewrite: Callable[[CoreSchemaNode], Any]) -> CoreSchemaNode:
    def visit_child(child: Any) -> Any:
        if isinstance(child, list | tuple):
            return type(child)(map(visit_child, child))
        if not isinstance(child, dict):
            return child
        if isinstance(child.get("type"), str):
            return rewrite(child)
        return {key: visit_child(item) for key, item in child.items()}  # Fields by name, or choices by tag.

    return node | {key: visit_child(node[key]) for key in _CHILD_SCHEMA_KEYS & node.keys()}


def _copy_value[T](value: T) -> T:
    try:
        return copy.deepcopy(value)
    except TypeError:  # It contains an uncopyable object, such as a lock.
        return copy.copy(value)


def _strip_ref(node: CoreSchemaNode) -> Any:
    return {key: value for key, value in node.items() if key != "ref"}


def _extract_ref(node: CoreSchemaNode) -> CoreSchemaNode:
    return {"ref": node["ref"]} if "ref" in node else {}


def _is_user_validator(node: CoreSchemaNode) -> bool:
    function = node["function"]["function"]
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    return module.partition(".")[0] not in ("pydantic", "pydantic_core")


def _strip_validator(node: CoreSchemaNode) -> Any:
    inner = node.get("schema", core.any_schema())
    if node["type"] in ("function-before", "json"):
        return core.chain_schema([inner])
    return core.with_info_wrap_validator_function(partial(_validate_validator_result, node), inner)


def _validate_validator_result(
    node: CoreSchemaNode, value: Any, handler: core.ValidatorFunctionWrapHandler, info: core.ValidationInfo
) -> Any:
    """Validate `value`, a result of the user validator in `node`.

    The result need not satisfy the constraints that apply to the validator's input.
    """
    fix_state = _current_fix_state.get()
    if fix_state:
        result = (id(node), _compute_fingerprint(value))
        if fix_state.is_before_fix:
            fix_state.results.add(result)
        elif result in fix_state.results:
            return value
    is_new = fix_state is not None and not fix_state.is_before_fix
    try:
        value = handler(value)
    except ValidationError as error:
        errors = error.errors()
        has_type_error = any(detail["type"].endswith(_TYPE_ERROR_SUFFIXES) for detail in errors)
        if any(detail["loc"] for detail in errors) or (
            type(value) in _JSON_TYPES and (has_type_error or is_new)
        ):
            raise
        return value
    if is_new and node["type"] == "function-after":
        user_validator = node["function"]["function"]
        if node["function"]["type"] == "with-info":
            user_validator(_copy_value(value), info)
        else:
            user_validator(_copy_value(value))
    return value


def _compute_fingerprint(value: object) -> int:
    """Return a hash of the current content and types of `value`, which may be mutable."""
    if isinstance(value, BaseModel | dict | frozendict | list | tuple) or is_record(value):
        keys = tuple(value) if isinstance(value, dict | frozendict) else ()
        return hash((type(value), keys, *map(_compute_fingerprint, get_children(value))))
    if isinstance(value, set):
        return hash(frozenset(value))
    # Python gives -1 and -2 the same hash, and 1.0 and 1.00 too.
    return hash((type(value), repr(value)))
