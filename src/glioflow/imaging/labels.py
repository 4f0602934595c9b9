"""Label schemes, which map a mask file's values to the `Tissue` values used internally."""

import re
from collections.abc import Container
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from glioflow.errors import InputError


class Tissue(IntEnum):
    NORMAL = 0
    NECROSIS = 1
    OEDEMA = 2
    NON_ENHANCING = 3
    ENHANCING = 4
    CAVITY = 5
    CYST = 6

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")


# Most editions do not distinguish these, so a scheme that lacks one writes it as another.
_NON_ENHANCING_CORE = (Tissue.NECROSIS, Tissue.NON_ENHANCING, Tissue.CYST)

REGIONS: dict[str, tuple[Tissue, ...]] = {
    "wt": (*_NON_ENHANCING_CORE, Tissue.ENHANCING, Tissue.OEDEMA),
    "tc": (*_NON_ENHANCING_CORE, Tissue.ENHANCING),
    "et": (Tissue.ENHANCING,),
}

# The first matching pattern applies: "non-enhancing FLAIR signal" is oedema.
_TISSUE_PATTERNS = {
    Tissue.OEDEMA: r".*(edema|flair).*|ed|snfh",
    Tissue.NECROSIS: r".*necro.*|ncr(net)?",
    Tissue.NON_ENHANCING: r"nonenhancing(tumou?r)?(core)?|netc?",
    Tissue.ENHANCING: r"(gd)?enhancing(tumou?r|tissue)?(core)?(et)?|et",
    Tissue.CAVITY: r"(resection)?cavity|rc",
    Tissue.CYST: r"cyst(ic)?(component)?|cc",
}
# A mask that was saved with a scale factor contains values such as 0.9882 for 1.
_MAX_ROUNDING_ERROR = 0.08


def parse_tissue_name(name: str) -> Tissue | None:
    """Return the tissue that another tool's label `name` denotes, or None if it is not known."""
    name = re.sub(r"[^a-z0-9]", "", name.lower())
    matches = (key for key, pattern in _TISSUE_PATTERNS.items() if re.fullmatch(pattern, name))
    return next(matches, None)


def round_label_values(values: np.ndarray, origin: object) -> np.ndarray:
    """Round `values`. Raise `InputError`, naming `origin`, if they are not close to integers."""
    if values.dtype.kind != "f":
        return values
    with np.errstate(invalid="ignore"):
        rounded = np.rint(values)
        fractional_values = values[np.abs(values - rounded) > _MAX_ROUNDING_ERROR]
    if fractional_values.size:
        raise InputError(
            f"{origin} contains values between labels, such as {fractional_values[0]:.3g}: it was "
            "resampled with linear or spline interpolation, or it is a probability map. Resample "
            "the original mask with nearest-neighbour interpolation, or threshold the "
            "probabilities. Rounding would create false labels at the borders."
        )
    return rounded


def compute_region_mask(label_map: np.ndarray, region: str) -> np.ndarray:
    """Return a boolean array that is True where `label_map` is in `region` (wt, tc or et)."""
    tissue_bits = np.uint8(sum(1 << tissue for tissue in REGIONS[region]))
    return ((tissue_bits >> label_map) & np.uint8(1)).view(bool)


@dataclass(frozen=True)
class LabelScheme:
    """The tissue of each non-zero value of a mask file."""

    name: str
    label_pairs: tuple[tuple[int, Tissue], ...]

    @classmethod
    def from_text(cls, text: str) -> LabelScheme:
        """Parse a scheme name, or an explicit mapping such as `1=necrosis,2=oedema,4=enhancing`."""
        if (text := text.strip().lower()) in SCHEMES:
            return SCHEMES[text]
        try:
            pairs = [pair.split("=") for pair in text.split(",")]
            mapping = {int(value): _TISSUE_NAMES[name.strip()] for value, name in pairs}
            if len(mapping) == len(pairs) and all(0 < value < 256 for value in mapping):
                return cls.from_mapping(mapping)
        except KeyError, ValueError:
            pass
        raise InputError(
            f"{text!r} is not a label scheme. Expected one of {', '.join(SCHEMES)}, or a mapping "
            "such as 1=necrosis,2=oedema,4=enhancing, with values from 1 to 255 and tissues from "
            f"{', '.join(tissue.label for tissue in Tissue if tissue)}."
        )

    @classmethod
    def from_mapping(cls, mapping: dict[int, Tissue]) -> LabelScheme:
        """Return the named scheme that equals `mapping`, or a new one named after its pairs."""
        pairs = tuple(sorted(mapping.items()))
        # Three letters per tissue, so that a usual name fits in a NIfTI header's description.
        name = ",".join(f"{value}={tissue.label[:3]}" for value, tissue in pairs)
        matches = (scheme for scheme in SCHEMES.values() if scheme.label_pairs == pairs)
        return next(matches, cls(name, pairs))

    def decode_labels(
        self, values: np.ndarray, origin: object, fix: str = "Correct the mask or its label scheme."
    ) -> np.ndarray:
        """Convert the file `values` to `Tissue` values. Errors name `origin` and end with `fix`."""
        label_map = np.zeros_like(values, dtype=np.uint8)
        for value, tissue in self.label_pairs:
            label_map += (values == value).view(np.uint8) * np.uint8(tissue)
        if np.count_nonzero(label_map) == np.count_nonzero(values):
            return label_map
        if not np.array_equal(rounded := round_label_values(values, origin), values, True):
            return self.decode_labels(rounded, origin, fix)
        unknown_values, counts = np.unique(
            values[(values != 0) & (label_map == 0)], return_counts=True
        )
        formatted_values = ", ".join(f"{value:g}" for value in unknown_values[:6]) + ", …" * (
            len(unknown_values) > 6
        )
        # Interpolation to integers fills the gaps between labels, at their borders only.
        top_value = self.label_pairs[-1][0]
        is_border = (
            0 < unknown_values[0] <= unknown_values[-1] < top_value
            and (values == top_value).any()
            and counts.sum() < np.count_nonzero(label_map)
        )
        hint = " Resampling with linear interpolation can cause this: use nearest-neighbour."
        raise InputError(
            f"{origin} contains the label {formatted_values}, which {self} does not define."
            f"{hint if is_border else ''} {fix}"
        )

    def encode_labels(self, label_map: np.ndarray) -> np.ndarray:
        """Convert the `Tissue` values of `label_map` to this scheme's file values."""
        value_by_tissue = {tissue: value for value, tissue in reversed(self.label_pairs)}
        core_value = next(
            (
                value_by_tissue[tissue]
                for tissue in _NON_ENHANCING_CORE
                if tissue in value_by_tissue
            ),
            None,
        )
        values = np.zeros_like(label_map)
        for tissue in list(Tissue)[1:]:
            tissue_mask = label_map == np.uint8(tissue)
            value = value_by_tissue.get(
                tissue, core_value if tissue in _NON_ENHANCING_CORE else None
            )
            if value is not None:
                values += tissue_mask.view(np.uint8) * np.uint8(value)
            elif tissue != Tissue.CAVITY and tissue_mask.any():
                raise InputError(
                    f"The mask cannot be written: {self} has no value for {tissue.label}. Choose "
                    "output labels that have one, such as brats2021."
                )
        return values

    def has_conflict(self, other: LabelScheme, values: Container[int] = range(256)) -> bool:
        """Return True if both schemes define one of `values`, but in different regions."""
        other_tissues = dict(other.label_pairs)
        return any(
            (tissue in region_tissues) != (other_tissues[value] in region_tissues)
            for value, tissue in self.label_pairs
            if value in other_tissues and value in values
            for region_tissues in REGIONS.values()
        )

    def format_labels(self) -> str:
        """Return the explicit mapping, such as `1=necrosis,2=oedema,4=enhancing`."""
        return ",".join(f"{value}={tissue.label}" for value, tissue in self.label_pairs)

    def __str__(self) -> str:
        mapping = ", ".join(f"{value} {tissue.label}" for value, tissue in self.label_pairs)
        return f"the {self.name if self.name in SCHEMES else 'label'} scheme ({mapping})"


_TISSUE_NAMES = {
    "edema": Tissue.OEDEMA,
    **{name: tissue for tissue in Tissue if tissue for name in (tissue.label, tissue.label[:3])},
}

SCHEMES: dict[str, LabelScheme] = {
    name: LabelScheme(
        name, tuple((value, _TISSUE_NAMES[label]) for value, label in mapping.items())
    )
    for name, mapping in {
        "brats2015": {1: "necrosis", 2: "oedema", 3: "non-enhancing", 4: "enhancing"},
        "brats2021": {1: "necrosis", 2: "oedema", 4: "enhancing"},
        "brats2023": {1: "necrosis", 2: "oedema", 3: "enhancing"},
        "brats2024": {1: "non-enhancing", 2: "oedema", 3: "enhancing", 4: "cavity"},
        "paediatric2024": {1: "enhancing", 2: "non-enhancing", 3: "cyst", 4: "oedema"},
        "decathlon": {1: "oedema", 2: "non-enhancing", 3: "enhancing"},
    }.items()
}
