"""Parses raw settings from YAML and `--set` assignments, and resolves their relative paths."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from glioflow.errors import InputError, LimitError

_MAX_YAML_BYTES = 100_000
_SOURCE_KEYS = ("data.source", "data.test")
_DATA_VERSION_PATTERN = re.compile(r"[0-9a-f]{8,32}(\.dir)?")


def resolve_relative_paths(raw_settings: Mapping[str, Any], base_directory: Path) -> dict[str, Any]:
    """Resolve relative paths against `base_directory`, as tasks have other working directories."""
    result = dict(raw_settings)
    for key in ("state_uri", "data.remote", *_SOURCE_KEYS):
        value = result.get(key)
        if not value or not isinstance(value, str | Path) or "://" in str(value):
            continue
        path = base_directory / Path(value).expanduser()
        if path.exists() or not (
            key in _SOURCE_KEYS and _DATA_VERSION_PATTERN.fullmatch(str(value))
        ):
            result[key] = os.path.normpath(path)
    if (tracking_uri := str(result.get("tracking_uri"))).startswith("sqlite:///"):
        escaped = Path(str(base_directory).replace("%", "%25").replace("?", "%3F"))
        result["tracking_uri"] = f"sqlite:///{escaped / tracking_uri.removeprefix('sqlite:///')}"
    return result


def parse_settings(text: str | bytes, origin: object) -> dict[Any, Any]:
    """Parse `text` as a YAML mapping. `origin` names its source in error messages."""
    document = _parse_yaml(text, origin)
    if not isinstance(document, dict | None):
        raise InputError(f"{origin} must be a YAML mapping, such as `seed: 1`.")
    return document or {}


def parse_assignments(assignments: list[str]) -> dict[str, Any]:
    """Parse KEY=VALUE overrides. Scalars stay strings, so the schema determines their type."""
    overrides = {}
    for assignment in assignments:
        key, separator, value = assignment.partition("=")
        if not separator:
            key = re.split(r"[\s:]", key.strip())[0]  # The remainder may be a secret.
            raise InputError(f"--set {key}: expected KEY=VALUE, such as seed=1.")
        is_yaml = value in ("", "null") or value.startswith(("[", "{"))
        overrides[key] = _parse_yaml(value, f"--set {key}") if is_yaml else value
    return overrides


def _parse_yaml(text: str | bytes, origin: object) -> Any:
    # DVC reads params.yaml with this parser too, which rejects duplicate keys.
    from ruamel.yaml import YAML, YAMLError

    if len(text) > _MAX_YAML_BYTES:
        raise LimitError(f"{origin} is over {_MAX_YAML_BYTES:,} bytes, too long for settings.")
    try:
        return YAML(typ="safe", pure=True).load(text)
    except RecursionError as error:
        raise LimitError(f"{origin} is nested too deeply for settings.") from error
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}," if mark else ""
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        problem = problem.partition(" with value ")[0]  # A duplicate key's values may be secrets.
        raise InputError(f"{origin}{line} is not valid YAML: {problem}.") from error
