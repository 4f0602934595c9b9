"""The Jinja configuration of every HTML page."""

import jinja2


def create_environment(*packages: str) -> jinja2.Environment:
    """Search `packages` for templates in order, escape all text, and reject undefined names."""
    return jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package) for package in packages]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
