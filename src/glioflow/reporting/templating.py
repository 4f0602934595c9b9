"""The Jinja environment of the chart templates, shared by the report and the console."""

import jinja2

from glioflow.imaging import rendering
from glioflow.reporting import charts
from glioflow.template_environment import create_environment


def create_report_environment(*packages: str) -> jinja2.Environment:
    """Return an environment that searches `packages` first, and then the report's templates."""
    jinja_environment = create_environment(*packages, "glioflow.reporting")
    jinja_environment.tests["finite"] = charts.is_finite
    jinja_environment.globals.update(charts=charts, rendering=rendering)
    return jinja_environment
