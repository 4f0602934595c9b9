"""Every key and key prefix in the state. Each value is part of the stored format."""

# Permanent: `glioflow gc` never deletes these.
DVC_CACHE = "dvc"
RETAINED_OBJECTS = "retained"
"""A hard link to each of glioflow's objects in a local `DVC_CACHE`, which `dvc gc` prunes."""
ASSIGNMENT_TREES = "ledger/trees"
"""An empty file for each DVC tree of the split assignment log that `data.dvc` has named."""
VERSIONS = "versions"
COHORT_MANIFESTS = "verdicts"
SPLITS = "splits"
ASSIGNMENT_LOGS = {False: "ledger/real", True: "ledger/phantoms"}
"""The split assignment log's prefix, by whether the data is synthetic."""
PSEUDONYMS = "pseudonyms"
PSEUDONYM_KEY = f"{PSEUDONYMS}/key"
PSEUDONYM_TABLE = f"{PSEUDONYMS}/table.json"
ADDED_CASES = "additions.json"
CURRENT_POINTER = "current/data.dvc"
CURRENT_COHORT = "current/cohort.json"
CURRENT_SPLIT = "current/split.json"
PIPELINE_STATE = "finished.json"
LATEST_DRIFT = "drift.json"
LEASE_KEY = "lease.json"
OUTCOMES = "outcomes"
CHECKPOINT_PRESETS = "checkpoint-presets"
"""`DATA_VERSION/CHECKPOINT` holds the hardware preset that the checkpoint was trained with."""
FALLBACK_MANIFEST = "serving/last-good.json"
FALLBACK_BUNDLES = "serving/bundles"
"""Copies, because gc may delete a bundle from `BUNDLES` while a server still falls back on it."""

# Caches that gc retains, because they are small and slow to rebuild.
SCORES_CACHE = "scores"
SOURCE_INDEXES = "surveys"

# Caches that gc deletes.
ALIGNED_CASES = "aligned"
PREPROCESSED_CASES = "prepared"
CASE_ANALYSES = "findings"
EVALUATIONS = "evaluations"
SNAPSHOTS = "snapshots"
BUNDLES = "bundles"
"""Keyed by content digest, because version numbers recur between registries."""
CACHES = {
    ALIGNED_CASES: "registered raw cases",
    PREPROCESSED_CASES: "prepared cases",
    CASE_ANALYSES: "measurements",
    EVALUATIONS: "cached evaluations and Grad-CAM maps",
    BUNDLES: "cached bundles",
    SNAPSHOTS: "source listings",
}
"""The label in gc's output, by prefix. gc deletes each entry that the registry does not use."""

# Outputs that an interrupted run resumes from.
CHECKPOINTS = "checkpoints"
TRAINED = "trained"
REPORTS = "reports"
RUN_OUTPUTS = {CHECKPOINTS: "checkpoints", TRAINED: "unregistered models", REPORTS: "old reports"}
"""Like `CACHES`, but deleted only after a successful run or with `--unfinished`."""
