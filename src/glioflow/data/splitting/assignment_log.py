"""The log of every split assignment, used to match patients across renames and data versions.

The log is append-only. Each append is a separate file, so concurrent runs, pushes and pulls never
overwrite each other.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

from pydantic import BaseModel, Field

from glioflow.data.discovery.case_files import format_truncated_list
from glioflow.data.discovery.filenames import normalize_text
from glioflow.data.discovery.naming_rules import SITE, matches_rule
from glioflow.data.discovery.patients import parse_patient
from glioflow.data.quality import deduplication
from glioflow.data.splitting.split import Subset
from glioflow.data.versioning.dataset_version import DatasetVersion, list_dataset_versions
from glioflow.data.versioning.object_store import DvcObjectStore
from glioflow.errors import InputError
from glioflow.progress import track_progress
from glioflow.storage.artifact_store import ArtifactStore
from glioflow.storage.documents import (
    VersionedDocument,
    compute_content_hash,
    read_documents,
    write_document,
)
from glioflow.storage.keys import ASSIGNMENT_LOGS

IDENTITIES_FILENAME = "traits.json"


class CaseIdentity(BaseModel, frozen=True):
    """The content key, patient names and signature that identify a case."""

    key: str
    names: tuple[str, ...]
    """The patient's primary name, then the aliases from the name mapping tables."""
    signature: str
    signature_version: int = Field(default_factory=lambda: deduplication.SIGNATURE_VERSION)

    @property
    def scan_hash(self) -> str | None:
        """A hash of the scans' voxels that ignores the mask, the names and the file format."""
        return compute_content_hash(self.signature) if self.signature else None


class CohortIdentities(VersionedDocument):
    """The case identities that `validate` passes to `split` with the cohort."""

    cases: dict[str, CaseIdentity]
    explicit_test_ids: list[str] = Field(alias="fixed_test")


class AssignmentRecord(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    identity: CaseIdentity = Field(alias="traits")
    patient: str
    subset: Subset = Field(alias="side")
    is_move: bool = False
    """True if the patient has earlier records in another subset, and the move was reported."""

    @property
    def is_named_after_visit(self) -> bool:
        """Whether `patient` is a name such as `week-000`, which 0.1.0 gave to several patients."""
        # A CSV's patient of that form is its own alias.
        return not parse_patient(self.patient) and self.patient not in self.identity.names[1:]

    @property
    def node(self) -> str:
        """The recorded patient in the matching graph. No case ID or name starts with a slash."""
        return f"//{self.identity.key}" if self.is_named_after_visit else f"/{self.patient}"


class _AssignmentBatch(VersionedDocument):
    records: list[AssignmentRecord] = Field(alias="seats")


@dataclass(frozen=True)
class PatientMatches:
    patients: dict[str, str]
    """The patient of each case ID, under the name first recorded in the log."""
    records: dict[str, list[AssignmentRecord]]
    """The records of each patient, in several subsets if recorded patients were merged."""
    duplicates: dict[str, set[str]]
    """The IDs of the other cases with the same scans, by case ID."""

    def list_case_ids(self, patient: str) -> list[str]:
        return [case_id for case_id, name in self.patients.items() if name == patient]


@dataclass(frozen=True)
class SplitAssignmentLog:
    state: ArtifactStore
    synthetic: bool
    records: list[AssignmentRecord]

    @classmethod
    def from_state(cls, state: ArtifactStore, synthetic: bool) -> SplitAssignmentLog:
        batches = read_documents(state, ASSIGNMENT_LOGS[synthetic], _AssignmentBatch)
        return cls(state, synthetic, [record for batch in batches for record in batch.records])

    def append_records(self, records: list[AssignmentRecord]) -> None:
        existing = set(self.records)
        if new_records := [record for record in records if record not in existing]:
            name = (
                f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}-{compute_content_hash(new_records)[:8]}.json"
            )
            write_document(
                self.state,
                f"{ASSIGNMENT_LOGS[self.synthetic]}/{name}",
                _AssignmentBatch(records=new_records),
            )
            self.records.extend(new_records)

    def group_records(self) -> dict[str, list[AssignmentRecord]]:
        """Return all records of the patient of each recorded content key."""
        names = defaultdict(list)
        for record in self.records:
            names[record.identity.key].append(record.node)
        patients, groups = deduplication.group_patients(names), defaultdict(list)
        for record in self.records:
            groups[patients[record.identity.key]].append(record)
        return {key: groups[patient] for key, patient in patients.items()}

    def match_patients(self, cases: Mapping[str, CaseIdentity]) -> PatientMatches:
        """Group `cases` into patients, matching them with each other and with the log."""
        similarities = self._find_similar_keys(cases)
        patients_by_key, ids_by_key = defaultdict(set), defaultdict(set)
        for record in self.records:
            patients_by_key[record.identity.key].add(record.node)
        for case_id, case_identity in cases.items():
            ids_by_key[case_identity.key].add(case_id)
        content_matches = {
            case_id: {
                patient
                for key in similarities[case_identity.key]
                for patient in patients_by_key[key]
            }
            for case_id, case_identity in cases.items()
        }
        pairs = [
            (case_id, other_id)
            for case_id, case_identity in cases.items()
            for key in similarities[case_identity.key]
            for other_id in ids_by_key[key] - {case_id}
        ]
        duplicates = {
            case_id: {
                other_id
                for key, similarity in similarities[case_identity.key].items()
                if similarity >= deduplication.DUPLICATE_THRESHOLD
                for other_id in ids_by_key[key] - {case_id}
            }
            for case_id, case_identity in cases.items()
        }

        matched_patients = set().union(*content_matches.values())
        patients_by_name = self._index_patients_by_name()
        for case_id, case_identity in cases.items():
            name_matches, *alias_matches = (
                patients_by_name.get(name.casefold(), set()) for name in case_identity.names
            )
            # After renumbering, a name can belong to another recorded patient: content wins.
            if content_matches[case_id]:
                name_matches = name_matches - matched_patients
            pairs += [
                (node, case_id)
                for node in content_matches[case_id].union(name_matches, *alias_matches)
            ]
        # An earlier merge persists even if the case that linked the patients was removed.
        pairs += [(min(nodes), node) for nodes in patients_by_key.values() for node in nodes]

        # A patient gets the first name in this order: a recorded one, else that of a case.
        names = {
            record.node: [record.node] for record in self.records if not record.is_named_after_visit
        }
        names |= {
            case_id: [name.lstrip("/") for name in case_identity.names]
            for case_id, case_identity in cases.items()
        }
        names |= {record.node: [record.node] for record in self.records}
        patients = deduplication.group_patients(names, pairs)
        records = defaultdict(list)
        for record in self.records:
            records[patients[record.node].removeprefix("/")].append(record)
        case_patients = {case_id: patients[case_id].removeprefix("/") for case_id in cases}
        return PatientMatches(
            patients=case_patients,
            records={patient: records[patient] for patient in case_patients.values()},
            duplicates=duplicates,
        )

    def _index_patients_by_name(self) -> dict[str, set[str]]:
        """Return the nodes that each case-folded name refers to."""
        latest_nodes, nodes, unprefixed_nodes = {}, defaultdict(set), defaultdict(set)
        for record in self.records:
            if record.is_named_after_visit:
                continue
            for name in (record.patient, *record.identity.names):
                latest_nodes[name.casefold()] = record.node
                # 0.1.0 recorded each visit and Unicode form of one name as a separate patient.
                for corrected in {normalize_text(name), parse_patient(normalize_text(name))} - {
                    name,
                    "",
                }:
                    nodes[corrected.casefold()].add(record.node)
            # Discovery adds a site prefix only where names clash, so a later visit may lack it.
            site, _, unprefixed = record.patient.rpartition("_")
            if matches_rule(SITE, site) and site.casefold() not in ("hgg", "lgg"):
                unprefixed_nodes[unprefixed.casefold()].add(record.node)
        for name, node in latest_nodes.items():
            nodes[name].add(node)
        return unprefixed_nodes | nodes

    def _find_similar_keys(self, cases: Mapping[str, CaseIdentity]) -> dict[str, dict[str, float]]:
        """Return each content key's similarity to itself and to the keys of the same patient."""
        identities = [*(record.identity for record in self.records), *cases.values()]
        similarities = {case_identity.key: {case_identity.key: 1.0} for case_identity in identities}
        for (key, other_key), similarity in deduplication.compute_similarities(
            self._load_signatures(identities), deduplication.SAME_PATIENT_THRESHOLD
        ).items():
            similarities[key][other_key] = similarities[other_key][key] = similarity
        return similarities

    def _load_signatures(self, identities: list[CaseIdentity]) -> dict[str, str]:
        """Return the signatures by content key. Recompute and record those of another version."""
        version = deduplication.SIGNATURE_VERSION
        signatures = {
            item.key: item.signature
            for item in identities
            if item.signature and item.signature_version == version
        }
        outdated = {
            item.key: item for item in identities if item.signature and item.key not in signatures
        }
        signatures |= _compute_stored_signatures(outdated, self.state) if outdated else {}
        if missing := [item.names[0] for key, item in outdated.items() if key not in signatures]:
            raise InputError(
                f"The signatures of {format_truncated_list(missing)} in {self.state.uri}/"
                f"{ASSIGNMENT_LOGS[self.synthetic]} are not of version {version}, and their scans "
                "are not stored, so these patients could not be recognised under another name. "
                "Fetch their data version with `glioflow data pull`, or add their scans again."
            )
        updated_records = []
        for record in self.records:
            if (key := record.identity.key) in outdated:
                identity = CaseIdentity(
                    key=key, names=record.identity.names, signature=signatures[key]
                )
                updated_records.append(record.model_copy(update={"identity": identity}))
        self.append_records(updated_records)
        return signatures


def _compute_stored_signatures(keys: Iterable[str], state: ArtifactStore) -> dict[str, str]:
    """Return the signature of each of the content `keys` that a stored data version contains."""
    store = DvcObjectStore(state)
    stored_cases = {
        case.key: case
        for info in list_dataset_versions(state)
        if store.has_trees(info.id)
        for case in DatasetVersion.from_hash(info.id, state).cases
    }
    cases = [stored_cases[key] for key in keys if key in stored_cases]
    return {
        case.key: deduplication.compute_signature(case.load_case(store, labelled=False))
        for case in track_progress(cases, "Updating signatures")
    }
