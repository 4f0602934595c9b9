"""The promote step: the gate decides whether a version becomes the champion."""

from pathlib import Path

from glioflow.config.schema import Settings
from glioflow.data.splitting.cohort import Cohort
from glioflow.data.splitting.split import SPLIT_FILENAME, Split
from glioflow.progress import log_message
from glioflow.promotion import actions
from glioflow.promotion.actions import PromotionDecision
from glioflow.promotion.comparison import EvaluationCohort
from glioflow.promotion.comparison_store import write_comparison
from glioflow.registry.registration import REGISTRATION_FILENAME, Registration


def promote_model(
    settings: Settings, version: Path, cohort: Path, split: Path, out: Path
) -> PromotionDecision:
    """Apply the gate to a registered version. A rejection is a result, not an error."""
    challenger = Registration.from_file(version / REGISTRATION_FILENAME)
    evaluation_cohort = EvaluationCohort(
        Cohort.from_directory(cohort, settings.state), Split.from_file(split / SPLIT_FILENAME)
    )
    decision = actions.promote_version(
        settings.tracking, challenger.name, challenger.version, evaluation_cohort, settings.gate
    )
    decision.write_file(out / actions.DECISION_FILENAME)
    if decision.comparison:
        write_comparison(decision.comparison, out)
    log_message(
        f"The gate on {challenger.name}/{challenger.version}: {decision.action or 'no change'}."
    )
    return decision
