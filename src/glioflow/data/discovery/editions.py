"""BraTS editions, and the label scheme, patient and site that a case name implies."""

import re
from collections.abc import Collection, Mapping

from glioflow.errors import InputError
from glioflow.imaging.label_evidence import Provenance
from glioflow.imaging.labels import SCHEMES, LabelScheme

EDITIONS = {
    **dict.fromkeys(("2013", "2015"), "brats2015"),
    **dict.fromkeys(("2017", "2018", "2019", "2020", "2021"), "brats2021"),
    **dict.fromkeys(("2023", "africa", "paediatric2023"), "brats2023"),
    "2024": "brats2024",
    "paediatric2024": "paediatric2024",
    "decathlon": "decathlon",
}
"""The name of each edition's label scheme."""

_SUFFIXES_2021 = {"t1", "t1ce", "t2", "flair", "_seg"}
_SUFFIXES_2023 = {"t1n", "t1c", "t2w", "t2f", "-seg"}

# The official BraTS case name patterns. The first match applies.
_CASE_NAME_PATTERNS = {
    "2015": r"([hl]gg_)?brats_(2013|tcia)_pat\d+_\d+",
    "2017": r"brats17_[a-z0-9]+_[a-z0-9]+_\d+",
    "2018": r"brats18_[a-z0-9]+_[a-z0-9]+_\d+",
    "2019": r"brats19_[a-z0-9]+_[a-z0-9]+_\d+",
    "2020": r"brats20_(training|validation)_\d+",
    "2021": r"brats2021_\d+",
    "2023": r"brats-(gli-\d+-0\d\d|(men|met)-\d+-\d+)",
    "2024": r"brats-gli-\d+-1\d\d",
    "africa": r"brats-ssa-\d+-\d+",
    "decathlon": r"brats_\d+",
}
_PATIENT_TEMPLATES = {
    r"brats2021_(\d+)": r"BraTS-GLI-\1",
    r"(brats-[a-z]+-\d+|.+-\d{5}(?=-\d{3}$))-\d+": r"\1",
    r"brats1[789]_tcia\d*_(\d+)_\d+": r"BraTS_TCIA_\1",
    r"brats1[789]_([a-z0-9]+_[a-z0-9]+)_\d+": r"BraTS_\1",
    r"((?:[hl]gg_)?brats_(?:2013|tcia)_pat\d+)_\d+": r"\1",
    r"(upenn-gbm-\d+)_\d+": r"\1",
    r"(sub-[a-z0-9]+)_.+": r"\1",
}
_SITE_PATTERN = re.compile(
    r"brats(?:1[789])?[_-](cbica|tcia\d*|2013|tmc|mda|uab|washu|ssa)[_-]", re.I
)


def parse_edition(text: str) -> str:
    """Normalise `text` to a key of `EDITIONS`, or to an explicit scheme such as "1=nec,2=oed"."""
    if "=" in text:
        return ",".join(
            f"{value}={tissue.label[:3]}"
            for value, tissue in LabelScheme.from_text(text).label_pairs
        )
    name = re.sub(r"[\s_-]|brats", "", text.lower())
    name = re.sub(r"^(pa?ediatric|peds?)", "paediatric", name)
    name = {"ssa": "africa", "msd": "decathlon"}.get(name, name)
    if name not in EDITIONS:
        raise InputError(
            f"{text!r} is not an edition. Use one of {', '.join(EDITIONS)}, or explicit labels "
            "such as 1=necrosis,2=oedema,4=enhancing."
        )
    return name


def get_label_scheme(edition: str) -> LabelScheme:
    return SCHEMES[EDITIONS[edition]] if edition in EDITIONS else LabelScheme.from_text(edition)


def infer_edition(name: str, suffixes: Collection[str], is_unprefixed: bool = False) -> str | None:
    """Return the edition implied by the case `name` and file `suffixes`, or None if ambiguous.

    `is_unprefixed` marks files such as `flair.nii.gz`, which follow no edition's convention, so
    their suffixes imply nothing.
    """
    official_edition = find_matching_key(_CASE_NAME_PATTERNS, name)
    if "vsd" in suffixes or official_edition == "2015":
        return "2015"
    if not suffixes:
        return official_edition
    if official_edition and EDITIONS[official_edition] == "brats2021":
        return "2023" if set(suffixes) <= _SUFFIXES_2023 else official_edition
    if not set(suffixes) <= _SUFFIXES_2021:
        return None if official_edition == "decathlon" else official_edition
    # A copy converted to the 2021 suffixes normally has the 2021 labels. Do not assume so if the
    # original edition uses the same label values for different tissues.
    return (
        None
        if is_unprefixed or official_edition in ("2024", "decathlon") or _is_paediatric(name)
        else "2021"
    )


def resolve_edition(
    name: str, inferred_edition: str | None, explicit_edition: str | None
) -> str | None:
    """Combine the edition inferred from the file names with the one that the user specified."""
    if explicit_edition is None:
        return inferred_edition
    if explicit_edition == "2024" and _is_paediatric(name):
        return "paediatric2024"
    if (
        inferred_edition is None
        or explicit_edition not in EDITIONS
        or not find_matching_key(_CASE_NAME_PATTERNS, name)
    ):
        return explicit_edition
    # A paediatric edition must be explicit, but its dataset can also contain adult cases.
    if explicit_edition.startswith("paediatric"):
        return inferred_edition
    if get_label_scheme(inferred_edition).has_conflict(get_label_scheme(explicit_edition)):
        raise InputError(
            f"{name} is named as in the {inferred_edition} edition, with "
            f"{get_label_scheme(inferred_edition)}, but the {explicit_edition} edition has "
            f"{get_label_scheme(explicit_edition)}. Omit the edition or, if the mask was "
            "relabelled, pass explicit labels such as 1=necrosis,2=oedema,4=enhancing."
        )
    return explicit_edition


def get_edition_provenance(name: str, edition: str | None) -> Provenance:
    """Return how well `edition` is established for the ground-truth mask of the case `name`."""
    if edition is None:
        return Provenance.NAME
    # A paediatric edition is always explicit, and its tumours often have no oedema.
    if edition not in EDITIONS or edition.startswith("paediatric") or _is_paediatric(name):
        return Provenance.DECLARATION
    # Only the 2021 suffixes imply an edition for a case that has no official name.
    is_assumed = edition == "2021" and not is_brats_case_name(name)
    return Provenance.NAME if is_assumed else Provenance.CONVENTION


def get_default_scheme(suffixes: Collection[str]) -> str:
    """Return the output label scheme for a case of unknown edition. The mask header records it."""
    return "brats2023" if suffixes and set(suffixes) <= _SUFFIXES_2023 else "brats2021"


def parse_patient_id(name: str, grade: str | None = None, edition: str | None = None) -> str:
    """Return the ID common to a patient's time points, and to editions that kept the numbering."""
    matches = (
        (re.fullmatch(pattern, name, re.I), template)
        for pattern, template in _PATIENT_TEMPLATES.items()
    )
    patient = next((match.expand(template) for match, template in matches if match), name)
    # BraTS 2013 and 2015 restart patient numbering in each grade.
    if (
        grade
        and "2015" in (edition, find_matching_key(_CASE_NAME_PATTERNS, name))
        and not name.upper().startswith(grade)
    ):
        return f"{grade}_{patient}"
    return patient


def parse_site(name: str) -> str | None:
    return match[1].upper() if (match := _SITE_PATTERN.match(name)) else None


def is_brats_case_name(name: str) -> bool:
    """Return True if `name` matches an official BraTS case name pattern."""
    return find_matching_key(_CASE_NAME_PATTERNS, name) is not None or _is_paediatric(name)


def find_matching_key[K](patterns: Mapping[K, str], name: str) -> K | None:
    """Return the key of the first of `patterns` that matches `name`, ignoring case."""
    return next(
        (key for key, pattern in patterns.items() if re.fullmatch(pattern, name, re.I)), None
    )


def _is_paediatric(name: str) -> bool:
    return re.search(r"brats[_-]peds?[_-]", name, re.I) is not None
