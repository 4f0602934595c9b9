"""Warm start: initializes training from the registered version that `--init` names."""

from glioflow.config.schema import Settings
from glioflow.data.splitting.cohort import Cohort
from glioflow.data.splitting.split import Split
from glioflow.errors import InputError
from glioflow.inference.segmenter import Segmenter
from glioflow.models import MODELS
from glioflow.models.base import ModelSettings
from glioflow.progress import log_message
from glioflow.registry.resolution import resolve_model


def load_parent_settings(
    settings: Settings, model: str, cohort: Cohort, split: Split
) -> tuple[str, ModelSettings]:
    """Return the version that `settings.init` resolves to, and settings with its architecture."""
    assert settings.init
    parent = resolve_model(settings.init, settings.tracking, settings.state)
    # Opening it as a segmenter rejects a network that this version of glioflow does not build.
    name, manifest = (
        f"{parent.name}/{parent.version}",
        Segmenter.from_directory(parent.bundle_path).bundle.manifest,
    )
    if manifest.synthetic != cohort.synthetic:
        data_kinds = ("real patients", "phantoms")
        raise InputError(
            f"{name} was trained on {data_kinds[manifest.synthetic]} and these are "
            f"{data_kinds[cohort.synthetic]}, which cannot be mixed. Change or omit --init."
        )
    if leaked := cohort.find_seen_cases(
        manifest.lineage, cohort.select_cases([*split.test, *split.holdout])
    ):
        raise InputError(
            f"{name} was trained or calibrated on {len(leaked)} of the test or holdout cases, "
            f"such as {leaked[0].id}. Pass other patients with --test and no folds, or "
            "omit --init."
        )
    model_settings = settings.get_model_settings(model)
    parent_settings = MODELS[model].from_stored_options(manifest.settings).options
    network = parent_settings.model_dump(include=set(model_settings.architecture_fields))
    log_message(f"{model} starts from {name}, and keeps its {', '.join(sorted(network))}.")
    return name, settings.replace_model_settings(model, network).get_model_settings(model)
