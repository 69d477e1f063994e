"""Elements of a page. All text goes through ElementTree, so that no name can become markup."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

Content = Element | str | None

MOST_ROWS = 500
_LONGEST_NAME, _LONGEST_TOOLTIP = 56, 400


def element(tag: str, *contents: Content, **attributes: object) -> Element:
    """In an attribute's name, `_` stands for `-`, and a trailing one is dropped."""
    named = {key.rstrip("_").replace("_", "-"): value for key, value in attributes.items()}
    parent = Element(tag, {key: str(value) for key, value in named.items() if value is not None})
    for content in contents:
        if isinstance(content, Element):
            parent.append(content)
        elif content and len(parent):
            parent[-1].tail = (parent[-1].tail or "") + content
        elif content:
            parent.text = (parent.text or "") + content
    return parent


def section(key: str, title: str, lead: str, *contents: Content) -> Element:
    return element("section", element("h2", title), remark(lead), *contents, id=key)


def remark(text: str) -> Element:
    return element("p", text, class_="remark")


def shortened(text: str, length: int = _LONGEST_NAME) -> str:
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"


def name_of(sources: Sequence[str]) -> Element:
    """The nodes that do the work. Its tooltip has the Quantize and Dequantize around them too."""
    working = [name for name in sources if "quantizelinear" not in name.lower()] or sources
    # TensorFlow joins the names of all the nodes that it fused with semicolons.
    brief = ", ".join(re.sub(";.{40,}", ";…", name) for name in working)
    shown, whole = shortened(brief or "(unnamed)"), ", ".join(sources)
    tooltip = shortened(whole, _LONGEST_TOOLTIP) if whole != shown else None
    return element("bdi", shown, class_="name", title=tooltip)


def size_text(nbytes: float) -> str:
    for unit, size in (("MiB", 2**20), ("KiB", 2**10)):
        if nbytes >= size:
            return f"{nbytes / size:.4g} {unit}"
    return f"{nbytes:.0f} B"


class Number(NamedTuple):
    """A cell that sorts by its value."""

    value: float | None
    style: str = ",.0f"
    bar: float | None = None
    """A share to draw behind it."""


Cell = Content | Number


def table(
    headings: Sequence[str], rows: Iterable[Sequence[Cell]], sortable: bool = False
) -> Element:
    rows = list(rows)
    numeric = [isinstance(cell, Number) for cell in rows[0]] if rows else [False] * len(headings)
    head = [
        element(
            "th",
            element("button", heading, type="button") if sortable else heading,
            scope="col",
            class_="n" if is_number else None,
        )
        for heading, is_number in zip(headings, numeric, strict=True)
    ]
    body = element("tbody", *(element("tr", *map(_cell, row)) for row in rows))
    grid = element("table", element("thead", element("tr", *head)), body)
    return element("div", grid, class_="table sortable" if sortable else "table")


def _cell(cell: Cell) -> Element:
    if not isinstance(cell, Number):
        return element("td", cell)
    if cell.value is None:
        return element("td", "\N{EN DASH}", class_="n")
    style = None if cell.bar is None else f"--bar:{min(cell.bar, 1):.0%}"
    text = format(cell.value, cell.style)
    return element("td", text, class_="n", data_v=f"{cell.value:.10g}", style=style)
