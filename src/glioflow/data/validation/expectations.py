"""The Great Expectations suites for the case table and the cohort."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from glioflow.data.quality.rules import RULES

MIN_PATIENTS = 6

FLAG_COLUMNS = {
    "readable": "the scans and the mask are readable, on one grid, with the edition's labels",
    "labelled": "the case has a mask",
    "original": "no other case has the same scans",
    "apart_from_test": "no test patient is among the other cases",
}
"""The description of each column that is 1 for a valid case."""


class ExpectationResult(BaseModel, frozen=True):
    """The result of one expectation."""

    column: str
    rule: str
    success: bool
    failed_ids: list[str]


class SuiteResult(BaseModel, frozen=True):
    expectations: list[ExpectationResult]
    document: dict[str, Any]
    """The raw Great Expectations result."""


def check_cases(rows: Sequence[Mapping[str, Any]]) -> SuiteResult:
    """Run the per-case suite. An unreadable case has no measurements and fails only `readable`."""
    from great_expectations.expectations import ExpectColumnValuesToBeBetween as Between

    expectations = [
        Between(column=column, min_value=1, description=description)
        for column, description in FLAG_COLUMNS.items()
    ] + [
        Between(
            column=rule.column,
            min_value=rule.minimum,
            max_value=rule.maximum,
            description=rule.category,
        )
        for rule in RULES
    ]
    return _run_suite(
        "cases", expectations, rows, [*FLAG_COLUMNS, *(rule.column for rule in RULES)]
    )


def check_cohort(rows: Sequence[Mapping[str, Any]]) -> SuiteResult:
    """Run the cohort-level suite on the accepted cases."""
    from great_expectations.expectations import ExpectColumnUniqueValueCountToBeBetween as Count

    expectations = [
        Count(
            column="patient",
            min_value=MIN_PATIENTS,
            description=f"at least {MIN_PATIENTS} patients are accepted",
        ),
        Count(column="synthetic", max_value=1, description="phantoms and real cases are not mixed"),
    ]
    return _run_suite("cohort", expectations, rows, ["patient", "synthetic"])


def _run_suite(
    name: str, expectations: Sequence[Any], rows: Sequence[Mapping[str, Any]], columns: list[str]
) -> SuiteResult:
    import great_expectations as gx
    import pandas
    from great_expectations.data_context.types.base import (
        DataContextConfig,
        InMemoryStoreBackendDefaults,
        ProgressBarsConfig,
    )

    config = DataContextConfig(
        store_backend_defaults=InMemoryStoreBackendDefaults(),
        progress_bars=ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
    context = gx.get_context(config, mode="ephemeral")
    table = pandas.DataFrame(rows, columns=list(dict.fromkeys(["id", *columns])))
    asset = context.data_sources.add_pandas("glioflow").add_dataframe_asset(name)
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": table})
    result: Any = batch.validate(gx.ExpectationSuite(name, expectations), result_format="COMPLETE")
    expectation_results = [
        ExpectationResult(
            column=item.expectation_config.kwargs["column"],
            rule=item.expectation_config.description,
            success=bool(item.success),
            failed_ids=[
                rows[index]["id"] for index in item.result.get("unexpected_index_list", [])
            ],
        )
        for item in result.results
    ]
    return SuiteResult(expectations=expectation_results, document=result.to_json_dict())
