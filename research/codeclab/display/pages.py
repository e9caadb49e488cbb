"""HTML and Markdown from the files in `templates/`."""

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING

from codeclab.display.escaping import markdown_text

if TYPE_CHECKING:
    import jinja2


@functools.cache
def _templates() -> "jinja2.Environment":
    import jinja2  # here, since most commands show no HTML

    return jinja2.Environment(
        loader=jinja2.PackageLoader("codeclab.display"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render_html(template: str, /, **values: object) -> str:
    """Fill a file of `templates/`. Every value is escaped, so users' text stays text."""
    return _templates().get_template(template).render(values)


def facts_html(title: str, facts: Mapping[str, object]) -> str:
    """A table of names and values, for an object's display in a notebook."""
    return render_html("facts.html", title=title, facts=facts)


def render_markdown(template: str, /, **values: object) -> str:
    """Fill a file of `templates/`, which passes users' text through `text` or `python`."""
    markdown = _templates().overlay(autoescape=False, keep_trailing_newline=True)
    markdown.filters = markdown.filters | {"text": markdown_text, "python": ascii}
    return markdown.get_template(template).render(values)
