import jinja2
import pytest

from glioflow.template_environment import create_environment


def test_values_are_escaped_and_undefined_names_raise():
    template = create_environment().from_string("{{ name }}")
    assert template.render(name="<i>&") == "&lt;i&gt;&amp;"
    with pytest.raises(jinja2.UndefinedError, match="name"):
        template.render()
