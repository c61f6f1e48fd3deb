"""Settings, from TOML or a mapping, checked against a msgspec Struct."""

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from clickwise.errors import UserError


def read_settings[T](path: Path, struct_type: type[T]) -> T:
    try:
        mapping = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"{path} is not valid TOML: {error}.") from error
    return convert_settings(mapping, struct_type, str(path))


def convert_settings[T](mapping: Mapping[str, Any], struct_type: type[T], where: str) -> T:
    """Build `struct_type` from `mapping`. `where` names the settings in a message."""
    root = inspect.type_info(struct_type)
    try:
        _refuse_misspelt(mapping, root, "", root)
        return msgspec.convert(mapping, struct_type)
    except (msgspec.ValidationError, UserError) as error:
        message = str(error).replace("`$.", "`")
        raise UserError(f"{where}: {message}{'' if message.endswith(('.', '?')) else '.'}") from error


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, with a space before it, or nothing if none is near."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return f" Did you mean '{by_lower[nearest[0]]}'?" if nearest else ""


def _refuse_misspelt(value: Any, kind: inspect.Type, prefix: str, root: inspect.Type) -> None:
    if isinstance(kind, inspect.UnionType):
        for member in kind.types:
            _refuse_misspelt(value, member, prefix, root)
    elif isinstance(kind, inspect.CollectionType) and isinstance(value, list | tuple):
        for item in value:
            _refuse_misspelt(item, kind.item_type, prefix, root)
    elif isinstance(kind, inspect.DictType) and isinstance(value, Mapping):
        for key, item in value.items():
            _refuse_misspelt(item, kind.value_type, f"{prefix}{key}.", root)
    elif isinstance(kind, inspect.StructType) and isinstance(value, Mapping):
        fields = {field.encode_name: field.type for field in kind.fields}
        for key, item in value.items():
            if key not in fields:
                advice = _home_of(key, root) or suggestion(key, fields) or f" Choose from: {', '.join(fields)}."
                raise UserError(f"there is no setting '{prefix}{key}'.{advice}")
            _refuse_misspelt(item, fields[key], f"{prefix}{key}.", root)


def _home_of(key: str, root: inspect.Type) -> str:
    """Where a setting that is spelt right, but stands in the wrong table, belongs."""
    for table in getattr(root, "fields", ()):
        if any(field.encode_name == key for field in getattr(table.type, "fields", ())):
            return f" It belongs directly under [{table.encode_name}]."
    return ""
