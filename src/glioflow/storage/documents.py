"""Base classes of settings sections and stored JSON documents, and content hashes."""

import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import to_jsonable_python

from glioflow.errors import GlioflowError, InputError
from glioflow.storage.atomic import write_bytes

if TYPE_CHECKING:
    from glioflow.storage.artifact_store import ArtifactStore


class SettingsSection(BaseModel):
    """A section of the settings schema. An unknown key is an error."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
        use_attribute_docstrings=True,
    )


class VersionedDocument(BaseModel):
    """A stored JSON document with a format version, which is the default of `format`.

    A field whose stored key differs from its name has that key as its `alias`.
    """

    model_config = ConfigDict(
        frozen=True, defer_build=True, validate_by_name=True, serialize_by_alias=True
    )

    format: int = 1

    @model_validator(mode="before")
    @classmethod
    def _reject_newer_format(cls, fields: Any) -> Any:
        supported_format = cls.model_fields["format"].default
        stored_format = fields.get("format") if isinstance(fields, dict) else None
        if isinstance(stored_format, int) and stored_format > supported_format:
            raise ValueError(
                f"it has format {stored_format}, newer than {supported_format}; upgrade glioflow"
            )
        return fields

    @classmethod
    def from_json(cls, text: str | bytes, origin: object) -> Self:
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise InputError(
                f"{origin} cannot be read: {format_validation_error(error)}."
            ) from error

    @classmethod
    def from_file(cls, path: Path) -> Self:
        try:
            return cls.from_json(path.read_bytes(), path)
        except OSError as error:
            raise GlioflowError(f"{path} cannot be read: {error.strerror}.") from error

    def write_file(self, path: Path) -> None:
        write_bytes(path, self.model_dump_json(indent=1).encode())


def read_document[T: VersionedDocument](
    state: ArtifactStore, key: str, document_class: type[T]
) -> T | None:
    """Parse the document at `key`. Return None if the key is missing or its content is empty."""
    content = state.read_bytes(key)
    return document_class.from_json(content, f"{state.uri}/{key}") if content else None


def read_documents[T: VersionedDocument](
    state: ArtifactStore, prefix: str, document_class: type[T]
) -> list[T]:
    """Parse every document directly under `prefix`, in key order. An empty one is an error."""
    keys = (f"{prefix}/{name}" for name in state.list_names(prefix))
    return [
        document_class.from_json(state.read_bytes(key) or b"", f"{state.uri}/{key}") for key in keys
    ]


def write_document(
    state: ArtifactStore, key: str, document: VersionedDocument, indent: int | None = None
) -> None:
    state.write_bytes(key, document.model_dump_json(indent=indent).encode())


def format_validation_error(error: ValidationError) -> str:
    """Format the first five validation errors on one line."""
    messages = (
        (".".join(map(str, detail["loc"])), detail["msg"].removeprefix("Value error, "))
        for detail in error.errors()[:5]
    )
    return "; ".join(f"{field}: {message}" if field else message for field, message in messages)


def compute_content_hash(*parts: object) -> str:
    """Return a hash of `parts`, which are JSON values, dataclasses or pydantic models."""
    text = json.dumps(to_jsonable_python(parts), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:24]
