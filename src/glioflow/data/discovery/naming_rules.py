"""The naming conventions of datasets and preprocessing tools, as case-insensitive patterns.

In every pattern, `_` matches any separator: `_`, `-`, `.` or a space.
"""

import re
from functools import cache

MASK_ROLE = "seg"

ROLES_BY_SUFFIX = {
    **dict.fromkeys(("t1", "t1n", "t1w"), "t1"),
    **dict.fromkeys(("t1ce", "t1c", "t1gd"), "t1ce"),
    **dict.fromkeys(("t2", "t2w"), "t2"),
    **dict.fromkeys(("flair", "t2f"), "flair"),
    **dict.fromkeys(
        ("seg", "segm", "segmentation", "ot", "label", "labels", "truth", "gt"), MASK_ROLE
    ),
}
"""The role of a file, which is a modality or `MASK_ROLE`, by the suffix of its name."""

ROLES_BY_SUFFIX_PATTERN = {
    **ROLES_BY_SUFFIX,
    r"t1w?_?pre": "t1",
    r"ct1w?": "t1ce",  # LUMIERE, HD-GLIO
    r"t1w?_?(?:c|\+c|ce|gd|gad|post|contrast)": "t1ce",
    r"fla?|t2flair": "flair",  # BraTS-Toolkit, brainles, CaPTk, FeTS
    r"glistrboost_manuallycorrected": MASK_ROLE,  # TCGA
    r"dseg|tumou?r(?:mask|seg)": MASK_ROLE,
    r"mask": MASK_ROLE,  # Only with one of `MASK_TAGS`, or in a `MASK_DIRECTORY`.
}

MODALITY_WORD = r"t1|t2|flair"
"""Part of the name of a file that may be a misnamed scan."""
OTHER_SEQUENCE = (
    r"(?<![a-z])(?:adc|dwi|dti|swi|asl|dsc|dce|bold|perf(?:usion)?|r?cb[fv]|t2star|pet)(?![a-z])"
)
"""Part of the name of an image that is none of the four modalities."""
SIDECAR_FILE = r".+\.(?:json|txt|csv|tsv|xml|mat|tfm|log|png|jpe?g|pdf|html|bval|bvec)"

MASK_WITH_2021_LABELS = (
    r"upenn-gbm-.+_segm|ucsf-pdgm-.+_tumor_segmentation|tcga-.+_glistrboost_manuallycorrected"
)
"""The published masks of other datasets that use the labels of BraTS 2021."""

MIN_STRIPPED_RANK = 5
RANKS_BY_TAG = {
    r"hdbet_brats(?:_space)?": 14,  # BraTS-Toolkit
    r"robex_brats(?:_space)?": 13,
    r"(?:hdbet|robex)_original(?:_space)?": 10,
    r"(?:desc_)?(?:brain|bet|hdbet|robex|(?:skull_?)?strip(?:ped)?)": 10,
    r"atlas": 3,  # LUMIERE
    r"to_sri|reg(?:t1)?|(?:co)?registered|(?:desc_)?preproc(?:essed)?|space-[a-z0-9]+": 2,
    r"raw|native|r2s|(?:acq|rec|run|res|desc|ce)-[a-z0-9]+": 0,
    r"bias|n4|rai|norm(?:ali[sz]ed)?": -1,  # UCSF-PDGM, CaPTk, brainles
    r"unstripped|skull|defaced|unmasked(?:_(?:brats|original)(?:_space)?)?": -10,
}
"""Processing steps, as named before or after a suffix, or by a directory.

A file's rank is the sum over its tags. Of several versions of a scan, the highest rank is used.
"""
MASK_TAGS = r"(?:label-|desc-)?(?:tumou?r|lesion)|final|manual|expert|seg"
CONTRAST_ENTITY = (
    r"ce-(?!no|pre)[a-z0-9]+|acq-ce|acq-[a-z0-9]*(?:gd|gad|post|(?<!no)(?<!pre)contrast)[a-z]*"
)
"""The BIDS entities that make a T1w scan a T1ce scan."""

SCAN_DIRECTORY = (
    r"anat|rawdata|images?|imgs?|scans|nifti|outputdir|.+_brainles|.*brats-space"
    r"|images_structural(?:_unstripped)?"
)
"""Directories that do not distinguish one case from another."""
TRUTH_DIRECTORY = r"labels?|gt|(?:ground_?)?truth|annotations?|images_segm"
"""Directories in which `<case>.nii.gz` is a ground-truth mask."""
MASK_DIRECTORY = rf"{TRUTH_DIRECTORY}|(?:{MASK_TAGS})?_?(?:masks?|segs?|segmentations?)"
"""Directories in which a file with a mask suffix is a ground-truth mask."""
MANUAL_DERIVATIVE = r".*(?:manual|expert|label|truth|annot|mask|seg|tumou?r|lesion).*"
"""The BIDS `derivatives/<name>` directories that can contain ground-truth masks."""
TOOL_DIRECTORY = r"(?:deepbratumia|hd_glio_auto)_segmentation|automated_segm"
"""Directories whose masks are predictions."""
TOOL_OUTPUT = (
    r"(?<![a-z])(?:pred[a-z]*|auto[a-z]*|brain_?mask|brain$|brain_parenchyma|mask$|grad-?cam"
    r"|explain|glistrboost$|braintumormask)(?![a-z])"
)
PREDICTION_WORDS = r"preds?|predict(?:ed|ions?)?|auto(?:seg|mated|matic)?|infer(?:ence|red)?"
OUTPUT_WORDS = rf"{PREDICTION_WORDS}|out(?:put)?|results?|ensemble|post_?processed"
MASK_WORDS = rf"{OUTPUT_WORDS}|seg|segm|segmentation|labels?|mask|tumou?r|final"
"""The words that `score` removes from the end of a mask's name to find its case."""
NON_TUMOUR_OUTPUT = (
    r"(?<![a-z])(?:brain(?:_parenchyma)?(?:_?(?:mask|seg[a-z]*))?|grad-?cam|explain|prob[a-z]*"
    r"|softmax|logits|uncertainty)$"
)
"""The name suffixes of files that `score` does not treat as tumour masks."""

_TIME_UNIT = r"days?|weeks?|wk|months?|mo|years?"
_MONTH, _DAY, _YEAR = r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])", r"(?:19|20)\d\d"
VISITS = (
    r"ses-[a-z0-9]+",  # BIDS
    r"week-\d{3}-\d",  # LUMIERE
    r"(?<=\d_)(?:fu|follow_?up|pre|post)_\d\d?",
    r"^follow_?up_\d$",
    r"(?:fu|follow_?up)(?:\d+[dwmy]?)?",  # UCSF-PDGM
    rf"(?:{_TIME_UNIT}|visit|tp|time_?point|session|ses)_?\d+",
    rf"\d+(?:{_TIME_UNIT})",
    r"(?:pre|post)(?:_?(?:op(?:erative)?|surgery|treatment|tx|rt))?\d?",
    r"baseline|recurrence|relapse|progression",
    rf"{_YEAR}_?{_MONTH}_?{_DAY}(?:_?t?\d\d_?\d\d_?\d\d)?",
    rf"(?:{_MONTH}_{_DAY}|{_DAY}_{_MONTH})_{_YEAR}",
)
"""Names of a time point, alone or anywhere in another name."""
VISIT_SUFFIX = r"(?:scan|study|exam|mri?|time|run|[vtwmd])_?\d{1,3}|\d+[dwmy]|bl"
"""Names of a time point only after a patient's number: `scan2` alone can be a patient."""
VISIT_NUMBER = r"_\d{1,2}|_?[a-f]"
"""A time point after a `PATIENT`. After another number, it can also be a patient at a site."""
PATIENT = r"(?:patient|pat|pt|p|subject|subj|sub|participant|case|id)_?(?:id)?_?\d+|sub-[a-z0-9]+"
PUBLIC_PATIENT = r"tcga-\w\w-\w{4}|upenn-gbm-\d+|ucsf-pdgm-\d+|rhuh-\d+"
"""Patient IDs that are unique across all sites and directories."""
SITE = r".*(?:site|hospital|clinic|cent(?:er|re)|institut).*|[hl]gg"
GROUP = (
    rf"{SITE}|.*(?:data(?:set)?|cohort|batch|phantom|train(?:ing)?|test(?:ing)?|validation)_?\d*|val"
    r"|(?:case|patient|pat|subject|sub|image|img|scan|output|volume)s?|p|id|mri?|gbm|glioma|brats\d*"
)
"""Names that do not identify a patient."""
PATIENTS_BY_FORMER_ID = {
    f"UCSF-PDGM-0{follow_up}": f"UCSF-PDGM-0{patient}"
    for follow_up, patient in {138: 429, 175: 396, 181: 409, 278: 431, 289: 391, 315: 433}.items()
}
"""The follow-up scans that had their own IDs before version 3 of UCSF-PDGM."""


@cache
def compile_rule(pattern: str) -> re.Pattern[str]:
    """Compile a pattern of this module, with each `_` as any separator."""
    return re.compile(pattern.replace("_", r"[_.\- ]"), re.I | re.S)


def matches_rule(pattern: str, name: str) -> bool:
    return compile_rule(pattern).fullmatch(name) is not None
