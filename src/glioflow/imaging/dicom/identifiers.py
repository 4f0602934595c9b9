"""The header values that identify a patient, and their removal from text."""

import re
from collections.abc import Iterable

from pydicom import Dataset

from glioflow.imaging.dicom.datasets import get_text

_NAME_KEYWORDS = ("PatientName", "OtherPatientNames", "PatientBirthName")
_NUMBER_KEYWORDS = ("PatientID", "OtherPatientIDs", "AccessionNumber")
_MIN_SUBSTRING_LENGTH = 5
"""A shorter identifier is removed only as a whole word: "Li" also occurs in "slice"."""


def list_identifiers(dataset: Dataset) -> frozenset[str]:
    """Return the patient's name components, IDs, accession number and forms of the birth date."""
    names = " ".join(get_text(dataset, keyword) for keyword in _NAME_KEYWORDS)
    identifiers = set(re.findall(r"[^\W_]+", names))
    for keyword in _NUMBER_KEYWORDS:
        identifiers.update(get_text(dataset, keyword).split("\\"))
    if date := re.fullmatch(r"(\d{4})\.?(\d\d)\.?(\d\d)", get_text(dataset, "PatientBirthDate")):
        year, month, day = date.groups()
        orders = ((year, month, day), (day, month, year), (month, day, year))
        identifiers.update(
            separator.join(order) for order in orders for separator in ("", "-", ".", "/", "_")
        )
    return frozenset(identifier for identifier in identifiers if len(identifier) > 1)


def redact_identifiers(text: str, identifiers: Iterable[str]) -> str:
    """Replace each of `identifiers` in `text`, in any case, and each control character."""
    folded_text = text.lower()
    present = (identifier for identifier in identifiers if identifier.lower() in folded_text)
    for identifier in sorted(present, key=lambda identifier: (-len(identifier), identifier)):
        text = re.sub(_build_pattern(identifier), "***", text, flags=re.IGNORECASE)
    return "".join(character if character.isprintable() else " " for character in text)


def _build_pattern(identifier: str) -> str:
    if len(identifier) >= _MIN_SUBSTRING_LENGTH:
        return re.escape(identifier)
    word_character = r"\d" if identifier.isdigit() else r"[^\W\d_]"
    return f"(?<!{word_character}){re.escape(identifier)}(?!{word_character})"
