"""Keyed pseudonyms of patients, studies and paths, and the table that resolves them."""

import hashlib
import hmac
import secrets
from collections.abc import Callable
from functools import cached_property

from pydantic import BaseModel

from glioflow.errors import InputError
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.documents import VersionedDocument, read_document
from glioflow.storage.keys import PSEUDONYM_KEY, PSEUDONYM_TABLE

_KEY_BYTES = 32
_PSEUDONYM_BYTES = 6
"""Two of 100,000 patients collide with a probability of 2e-5, and would then share a subset."""


class PseudonymEntry(BaseModel, frozen=True, defer_build=True):
    """What a pseudonym stands for."""

    patient_id: str | None = None
    study_uid: str | None = None
    study_date: str | None = None
    path: str | None = None


class _StoredTable(VersionedDocument):
    entries: dict[str, PseudonymEntry] = {}


class PseudonymTable:
    def __init__(self, get_state: Callable[[], ArtifactStore] | None = None) -> None:
        """Use the key and the table of the state, which is opened only when one is needed.

        Without `get_state`, the key is random and nothing is stored.
        """
        self._get_state = get_state

    @cached_property
    def _key(self) -> bytes:
        new_key = secrets.token_hex(_KEY_BYTES).encode()
        if self._get_state is None:
            return new_key
        state = self._get_state()
        key = state.read_bytes(PSEUDONYM_KEY) or state.update_bytes(
            PSEUDONYM_KEY, lambda existing_key: existing_key or new_key
        )
        if len(key.strip()) != len(new_key):
            raise InputError(
                f"{state.uri}/{PSEUDONYM_KEY} is corrupt: expected {len(new_key)} characters. "
                "Restore it: with another key, a patient could join a second subset."
            )
        return key.strip()

    @property
    def key_id(self) -> str:
        """A public fingerprint of the key. Pseudonyms are comparable only under one key."""
        return self.compute_pseudonym("key", "")

    def compute_pseudonym(self, kind: str, identifier: str) -> str:
        """Return the truncated HMAC of `identifier`, which is independent for each `kind`."""
        message = f"{kind}\0{identifier}".encode(errors="surrogateescape")
        return hmac.digest(self._key, message, hashlib.sha256)[:_PSEUDONYM_BYTES].hex()

    def read_entries(self) -> dict[str, PseudonymEntry]:
        if self._get_state is None:
            return {}
        table = read_document(self._get_state(), PSEUDONYM_TABLE, _StoredTable)
        return dict(table.entries) if table else {}

    def record_entries(self, entries: dict[str, PseudonymEntry]) -> None:
        """Add `entries`, by pseudonym, to the stored table. Concurrent calls lose nothing."""
        if not (self._get_state and entries) or entries.items() <= self.read_entries().items():
            return

        def add_entries(content: bytes | None) -> bytes:
            stored = _StoredTable.from_json(content, PSEUDONYM_TABLE).entries if content else {}
            table = _StoredTable(entries=stored | entries)
            return table.model_dump_json(indent=1, exclude_none=True).encode()

        self._get_state().update_bytes(PSEUDONYM_TABLE, add_entries)
