"""Measure how often the gate promotes a challenger with a known true gain. Seeded and synthetic.

Each patient's difference in mean Dice is normal, with the gain and SD in the table. Each region
adds noise, and patients come from five sites, so the vetoes can trigger by chance.
"""

import argparse
from collections import Counter

import numpy as np

from glioflow.promotion.audit_log import Action
from glioflow.promotion.gate import PairedScores, PatientScorePair, apply_gate
from glioflow.promotion.settings import GateSettings

PATIENT_COUNTS = (12, 50, 250)
STANDARD_DEVIATIONS = (0.05, 0.075, 0.10)
GAINS = (-0.03, 0.0, 0.03)
REGIONS = ("wt", "tc", "et")
SITES = {"A": 0.45, "B": 0.25, "C": 0.15, "D": 0.10, "E": 0.05}
CHAMPION_DICE = 0.6


def simulate_paired_scores(
    rng: np.random.Generator, patient_count: int, sd: float, gain: float
) -> PairedScores:
    region_noise = rng.normal(0, sd, (patient_count, len(REGIONS)))
    region_noise -= region_noise.mean(axis=1, keepdims=True)
    dice = (CHAMPION_DICE + rng.normal(gain, sd, (patient_count, 1)) + region_noise).clip(0, 1)
    sites = rng.choice(list(SITES), patient_count, p=list(SITES.values()))
    champion = dict.fromkeys(REGIONS, CHAMPION_DICE)
    pairs = [
        PatientScorePair(
            patient=str(index),
            site=site,
            challenger=dict(zip(REGIONS, row, strict=True)),
            champion=champion,
        )
        for index, (site, row) in enumerate(zip(sites.tolist(), dice.tolist(), strict=True))
    ]
    return PairedScores(name="unet", challenger=2, champion=1, pairs=pairs, synthetic=True)


def simulate_rates(
    patient_count: int, sd: float, gain: float, trial_count: int
) -> tuple[float, float]:
    """Return the fraction promoted, and the fraction that passed the bound but were vetoed."""
    rng = np.random.default_rng([patient_count, STANDARD_DEVIATIONS.index(sd), GAINS.index(gain)])
    settings, counts = GateSettings(), Counter[str]()
    for _ in range(trial_count):
        decision = apply_gate(simulate_paired_scores(rng, patient_count, sd, gain), settings)
        if decision.verdict == Action.PROMOTED:
            counts["promoted"] += 1
        elif decision.low is not None and decision.low > 0:
            counts["vetoed"] += 1
    return counts["promoted"] / trial_count, counts["vetoed"] / trial_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=3000)
    trial_count = parser.parse_args().trials
    print("| patients | SD | 0.03 worse | equal | 0.03 better | better, but vetoed |")
    print("|---|---|---|---|---|---|")
    for patient_count in PATIENT_COUNTS:
        for sd in STANDARD_DEVIATIONS:
            worse, equal, better = (
                simulate_rates(patient_count, sd, gain, trial_count) for gain in GAINS
            )
            cells = " | ".join(f"{rate:.1%}" for rate in (worse[0], equal[0], *better))
            print(f"| {patient_count} | {sd:g} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
