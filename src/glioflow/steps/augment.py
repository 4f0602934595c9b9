"""The augment step: select a model's sample locations in the training cases."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from glioflow.concurrency import map_in_threads
from glioflow.config.schema import Settings
from glioflow.data.splitting.cohort import Cohort, CohortCase
from glioflow.data.splitting.split import SPLIT_FILENAME, Split
from glioflow.errors import InputError
from glioflow.imaging.labels import LabelScheme
from glioflow.models import MODELS
from glioflow.models.base import Model
from glioflow.progress import log_message, track_progress
from glioflow.steps.warm_start import load_parent_settings
from glioflow.storage.documents import VersionedDocument, compute_content_hash
from glioflow.training.preview import write_sample_preview
from glioflow.training.sampler import Sampler, collect_sample_locations, count_locations_by_class

SAMPLE_SET_FILENAME = "samples.json"
LOCATIONS_FILENAME = "places.npy"
PREVIEW_FILENAME = "samples.png"


class SampleSet(VersionedDocument):
    """The cases and settings of a model's samples.

    `places.npy` holds the sample locations, and `seed` determines their augmentation.
    """

    model: str
    settings: dict[str, Any]
    seed: int
    fold: int | None
    cases: list[str]
    sample_counts: dict[str, int] = Field(alias="found")
    parent: str | None = None
    """The registered version whose weights initialize training."""

    def build_model(self) -> Model[Any]:
        return MODELS[self.model].from_options(self.settings)


def create_sample_set(
    settings: Settings, model: str, cohort: Path, split: Path, out: Path, fold: int | None = None
) -> SampleSet:
    """Write the sample set of `model`, its locations and a preview of augmented samples."""
    cases = Cohort.from_directory(cohort, settings.state)
    subsets = read_split(settings, split, fold)
    model_settings, parent = settings.get_model_settings(model), None
    if settings.fine_tuned_model == model:
        parent, model_settings = load_parent_settings(settings, model, cases, subsets)
    entries = select_usable_cases(MODELS[model](model_settings), cases, subsets.train, "training")
    if excluded := sorted(set(subsets.train) - {entry.id for entry in entries}):
        log_message(f"{model} does not train on cases that lack a modality: {', '.join(excluded)}")
    schemes = {LabelScheme.from_text(entry.scheme) for entry in entries}
    architecture = MODELS[model](model_settings).adapt_to_label_schemes(schemes)

    preprocessed_cases = track_progress(
        map_in_threads(cases.load_preprocessed, entries), f"Sampling for {model}", len(entries)
    )
    locations = collect_sample_locations(architecture, preprocessed_cases, settings.seed)
    samples = SampleSet(
        model=model,
        settings=architecture.options.model_dump(mode="json"),
        seed=settings.seed,
        fold=fold,
        cases=[entry.id for entry in entries],
        sample_counts=count_locations_by_class(architecture, locations),
        parent=parent,
    )
    if architecture.options.samples:
        summary = ", ".join(
            f"{count:,} {sample_class}" for sample_class, count in samples.sample_counts.items()
        )
        log_message(f"{model}: found {summary} samples")
    samples.write_file(out / SAMPLE_SET_FILENAME)
    np.save(out / LOCATIONS_FILENAME, locations)

    # The preview shows FLAIR.
    has_flair = np.array([entry.has_modalities(["flair"]) for entry in entries])[locations[:, 0]]
    first_index = locations[np.argsort(~has_flair, kind="stable")[:1], 0]
    preview_locations = locations[locations[:, 0] == first_index]
    preview_cases = {
        index: architecture.make_training_labels(
            architecture.apply_preprocessing(cases.load_preprocessed(entries[index]))
        )
        for index in preview_locations[:1, 0]
    }
    write_sample_preview(
        Sampler(architecture, preview_cases, preview_locations, settings.seed),
        out / PREVIEW_FILENAME,
    )
    return samples


def read_split(settings: Settings, split: Path, fold: int | None) -> Split:
    """Read the split in the directory `split`, or its cross-validation fold `fold`."""
    full_split = Split.from_file(split / SPLIT_FILENAME)
    return full_split if fold is None else full_split.make_fold(fold, settings.folds)


def select_usable_cases(
    model: Model[Any], cohort: Cohort, case_ids: list[str], subset: str
) -> list[CohortCase]:
    """Return the cases that have the modalities that `model` requires.

    Their order is pseudo-random, and stable under renames and mask edits.
    """
    entries = [
        entry
        for entry in cohort.select_cases(case_ids)
        if entry.has_modalities(model.required_modalities)
    ]
    if not entries:
        raise InputError(
            f"No {subset} case has {', '.join(model.required_modalities)}, which {model.name} "
            "requires. Add complete cases, or train only the U-Net with --model unet."
        )
    return sorted(entries, key=lambda entry: (compute_content_hash(entry.patient), entry.id))
