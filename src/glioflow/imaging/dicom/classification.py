"""Classification of an MR series as T1, T1ce, T2 or FLAIR, by its description and parameters."""

import re
from dataclasses import dataclass

from pydicom import Dataset

from glioflow.imaging.case import MODALITY_NAMES
from glioflow.imaging.dicom.datasets import get_functional_group, get_number, get_text, get_values

UNKNOWN_WEIGHTING = "neither its description nor its timing gives its weighting"

# The reason, the values of ImageType or AcquisitionContrast, and the words of a description.
_EXCLUSIONS = (
    (
        "a localiser",
        {"LOCALIZER"},
        r"locali[sz]\w*|loc|\w*scout\w*|survey\w*|(3|tri) ?(pl|plane|planar)|smartbrain|pilot"
        r"|cal|calib\w*|ref ?scan",
    ),
    (
        "diffusion",
        {"DIFFUSION", "ADC", "EADC", "TRACEW", "FA"},
        r"\w?(dwi|dti|adc)|dki|diff|diffus\w*|tracew?|resolve|b ?[5-9]00|b ?[1-3]\d00",
    ),
    (
        "perfusion",
        {"PERFUSION", "ASL"},
        r"perf|perfus\w*|pwi|dsc|dce|\w{0,4}asl|(r|rel)?cb[vf]|mtt|ttp|dyn|dynamic",
    ),
    (
        "a derived image",
        {"DERIVED", "MPR", "REFORMATTED", "MIP", "MNIP", "PROJECTION IMAGE", "SUB", "SUBTRACTION"},
        r"sub|subtr\w*|m?mip|minip|reformat\w*|rfmt|map|screen ?save",
    ),
    ("a phase, real or imaginary image", {"P", "PHASE", "REAL", "IMAGINARY"}, r"pha"),
    ("functional MRI or a mosaic", {"MOSAIC", "FMRI"}, r"(rs)?fmri|bold|resting"),
    ("angiography", {"ANGIO", "TOF", "FLOW_ENCODED"}, r"tof|mra|mrv|angio\w*|twist|tricks"),
    (
        "susceptibility-weighted or T2*",
        {"SWI", "T2_STAR"},
        r"swip?|swan|t2 ?star|t2w? (ffe|gre|fl ?2d)|gre t2|hemo\w*|venobold",
    ),
    ("another contrast", {"STIR"}, r"ciss\w*|fiesta\w*|bffe|stir|dir|psir|field ?map\w*"),
)
# The first match applies: "T1 FLAIR" is a T1, and "T2 FLAIR" is a FLAIR.
_WEIGHTING_WORDS = {
    "t1": r"t1(wi?)?",
    "flair": r"\w*flair\w*|dark ?fluid|da fl|spcir",
    "t2": r"t2(wi?)?",
}
_T1_SEQUENCE_WORDS = r"mp ?rage|bravo|(ir)?f?spgr|tfe|tfl|vibe"
_CONTRAST_WORDS = (
    r"post\w*|gd|gad|gado\w*|gadavist|dotarem|ce|km|mdc|pg|t1w? ?c|contrast\w*|con|plusc|inj\w*"
)
_NO_CONTRAST_WORDS = r"pre|pre(con|gad|gd)\w*|nati[vf]e?|wo|w o|without|no|non|sans|sin|senza|ohne"
_NO_AGENT = re.compile(r"(no|none|n/?a|nein|keine?|off|0|-+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Acquisition:
    """The attributes that determine a series' contrast. Times are in milliseconds."""

    description: str = ""
    image_type: frozenset[str] = frozenset()
    """The values of ImageType and AcquisitionContrast."""
    scanning_sequence: frozenset[str] = frozenset()
    repetition_time: float | None = None
    echo_time: float | None = None
    inversion_time: float | None = None
    b_value: float | None = None
    has_contrast_agent: bool = False

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Acquisition:
        def get_parameter(group: str, keyword: str) -> float | None:
            return get_number(get_functional_group(dataset, group), keyword)

        image_type = get_values(dataset, "ImageType") + get_values(dataset, "AcquisitionContrast")
        scanning_sequence = set(map(str, get_values(dataset, "ScanningSequence")))
        if dataset.get("EchoPlanarPulseSequence") == "YES":
            scanning_sequence.add("EP")
        if dataset.get("EchoPulseSequence") == "GRADIENT":
            scanning_sequence.add("GR")
        return cls(
            # On GE scanners ProtocolName names the whole examination, so it is only a fallback.
            get_text(dataset, "SeriesDescription") or get_text(dataset, "ProtocolName"),
            frozenset(str(value).upper() for value in image_type),
            frozenset(scanning_sequence),
            get_parameter("MRTimingAndRelatedParametersSequence", "RepetitionTime"),
            get_parameter("MREchoSequence", "EffectiveEchoTime") or get_number(dataset, "EchoTime"),
            get_parameter("MRModifierSequence", "InversionTimes")
            or get_number(dataset, "InversionTime"),
            get_parameter("MRDiffusionSequence", "DiffusionBValue"),
            _has_contrast_agent(dataset),
        )

    def format_timing(self) -> str:
        times = {"TR": self.repetition_time, "TE": self.echo_time, "TI": self.inversion_time}
        return ", ".join(f"{name} {value:.4g} ms" for name, value in times.items() if value)


@dataclass(frozen=True)
class Classification:
    modality: str | None
    reason: str
    """The reason for `modality` or, if that is None, why the series is not used."""


def classify_acquisition(acquisition: Acquisition) -> Classification:
    words = _split_words(acquisition.description)
    if (acquisition.b_value or 0) > 0:
        return Classification(None, "diffusion")
    for reason, image_types, pattern in _EXCLUSIONS:
        if image_types & acquisition.image_type or _has_words(words, pattern):
            return Classification(None, reason)
    if "EP" in acquisition.scanning_sequence:
        return Classification(None, "echo-planar")
    named, measured = _infer_named_weighting(words), _infer_measured_weighting(acquisition)
    timing = acquisition.format_timing()
    if measured not in (None, *MODALITY_NAMES):
        return Classification(None, f"{measured} ({timing})")
    if named == "flair" and measured == "t2" and not acquisition.inversion_time:
        measured = None  # Some exports omit the inversion time.
    # "T2 TIRM" and an unqualified "FLAIR" name a family of sequences, which the timing narrows.
    is_consistent = named == measured or (named, measured) in (("t2", "flair"), ("flair", "t1"))
    if named and measured and not is_consistent:
        return Classification(
            None,
            f"described as {MODALITY_NAMES[named]}, but timed as {MODALITY_NAMES[measured]} "
            f"({timing})",
        )
    if not (weighting := measured or named):
        return Classification(None, UNKNOWN_WEIGHTING)
    reason = timing if measured else "by its description"
    if weighting != "t1":
        return Classification(weighting, reason)
    if _has_words(words, _NO_CONTRAST_WORDS):
        return Classification("t1", f"{reason}, described as without contrast")
    if acquisition.has_contrast_agent:
        return Classification("t1ce", f"{reason}, contrast agent recorded")
    if _has_words(words, _CONTRAST_WORDS):
        return Classification("t1ce", f"{reason}, described as with contrast")
    return Classification("t1", f"{reason}, no contrast agent recorded")


def _has_contrast_agent(dataset: Dataset) -> bool:
    if dataset.get("ContrastBolusAgentSequence"):
        usage = get_functional_group(dataset, "ContrastBolusUsageSequence")
        return usage.get("ContrastBolusAgentAdministered") != "NO"
    is_named = not _NO_AGENT.fullmatch(get_text(dataset, "ContrastBolusAgent"))
    return is_named or (get_number(dataset, "ContrastBolusVolume") or 0) > 0


def _split_words(description: str) -> str:
    """Return the words of `description` in lower case, separated by single spaces."""
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", description[:256]).lower()
    text = re.sub(r"t2 ?\*", " t2star ", text)
    text = re.sub(r"\+ ?c(?![a-z])|(?<![a-z])c ?\+", " plusc ", text)
    # "T1SE", "AXT2" and "T1POST" have no separator.
    text = re.sub(r"t[12](?:wi?(?![a-z]))?(?![0-9])", r" \g<0> ", text)
    return " ".join(re.findall(r"[a-z0-9]+", text))


def _has_words(words: str, pattern: str) -> bool:
    return bool(re.search(rf"\b(?:{pattern})\b", words))


def _infer_named_weighting(words: str) -> str | None:
    patterns = [*_WEIGHTING_WORDS.items(), ("t1", _T1_SEQUENCE_WORDS)]
    return next((name for name, pattern in patterns if _has_words(words, pattern)), None)


def _infer_measured_weighting(acquisition: Acquisition) -> str | None:
    """Return a modality, the name of another weighting, or None if the timing is inconclusive."""
    repetition, echo = acquisition.repetition_time, acquisition.echo_time
    inversion = acquisition.inversion_time or 0
    if not repetition or not echo:
        return None
    if "GR" in acquisition.scanning_sequence:
        return "T2*-weighted" if echo >= 13 else "t1"
    if echo >= 60:
        if inversion >= 1400:
            return "flair"
        if inversion >= 100:
            return "another inversion recovery contrast"
        return "t2" if repetition >= 1000 else None
    if echo <= 35 and (repetition <= 1000 or 300 <= inversion < 1400):
        return "t1"
    is_spin_echo = acquisition.scanning_sequence == {"SE"}
    return "proton density" if is_spin_echo and repetition >= 1800 and not inversion else None
