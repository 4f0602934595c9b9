"""The pipeline steps. Each function takes settings and input directories, and writes to `out`."""

STEP_FUNCTIONS = {
    "ingest": "ingest_cases",
    "preprocess": "preprocess_cases",
    "validate": "validate_cases",
    "split": "split_cohort",
    "augment": "create_sample_set",
    "train": "train_model",
    "evaluate": "evaluate_model",
    "register": "register_model",
    "promote": "promote_model",
    "deploy": "deploy_champions",
    "report": "write_run_report",
}
"""The function that `glioflow step NAME` calls in the module NAME. Its parameters are options."""
STEPS = tuple(name for name in STEP_FUNCTIONS if name != "report")
"""The steps that are also published as KFP components, in pipeline order."""
