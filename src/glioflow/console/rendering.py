"""Rendering pages, and parsing submitted forms."""

import math
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.datastructures import FormData

from glioflow import __version__
from glioflow.imaging.case import MODALITY_NAMES
from glioflow.inference.volumetry import format_volume
from glioflow.redaction import redact_credentials
from glioflow.reporting.templating import create_report_environment

REGION_NAMES = {"wt": "Whole tumour", "tc": "Tumour core", "et": "Enhancing"}
_PAGE_SIZE = 50


@dataclass(frozen=True)
class Page:
    """One page of a long table."""

    rows: Sequence[Any]
    number: int
    page_count: int
    row_count: int

    @classmethod
    def from_rows(cls, rows: Sequence[Any], number: int) -> Page:
        page_count = max(1, math.ceil(len(rows) / _PAGE_SIZE))
        number = min(max(number, 1), page_count)
        return cls(
            rows[(number - 1) * _PAGE_SIZE : number * _PAGE_SIZE], number, page_count, len(rows)
        )


def build_url(path: str, **query: object) -> str:
    parameters = {key: value for key, value in query.items() if value is not None}
    return f"{path}?{urlencode(parameters, safe='/', errors='replace')}" if parameters else path


def render_page(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    page = _templates.get_template(template)
    text = page.render(
        request=request, console=request.app.state.context, now=time.time(), **values
    )
    return HTMLResponse(redact_credentials(text).encode(errors="replace"), status)


def render_waiting_page(request: Request, title: str, text: str) -> Response:
    """Render a placeholder page that reloads until the result is ready."""
    response = render_page(request, "waiting.html", 202, title=title, text=text)
    response.headers["Refresh"] = "1"
    return response


def redirect_to(path: str, **query: object) -> Response:
    return RedirectResponse(build_url(path, **query), 303)


async def _parse_form(request: Request) -> AsyncIterator[FormData]:
    async with request.form(max_files=0, max_fields=200, max_part_size=16_384) as form:
        yield form


PostedForm = Annotated[FormData, Depends(_parse_form)]


def get_form_field(form: FormData, field: str) -> str:
    return str(form.get(field, "")).strip()


def _format_timestamp(timestamp: datetime | float) -> str:
    timestamp = timestamp if isinstance(timestamp, datetime) else datetime.fromtimestamp(timestamp)
    return f"{timestamp.astimezone():%-d %b %Y, %H:%M}"


def _format_duration(seconds: float) -> str:
    minutes, seconds = divmod(max(0, round(seconds)), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds or '<1'} s"


def _format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


_templates = create_report_environment("glioflow.console")
_templates.filters.update(
    timestamp=_format_timestamp, duration=_format_duration, pluralize=_format_count
)
_templates.globals.update(
    url=build_url,
    regions=REGION_NAMES,
    modalities=MODALITY_NAMES,
    format_volume=format_volume,
    release=__version__,
)
