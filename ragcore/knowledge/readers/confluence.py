"""Turn the elements of Confluence's storage format into the HTML that its pages show."""

import re
from html import escape

from lxml.html import HtmlElement

# An HTML parser ends such a section at its first ">".
_BODY_DATA = re.compile(r"(<ac:plain-text-(?:link-)?body>)\s*+((?:<!\[CDATA\[.*?(?:\]\]>|\Z))++)", re.DOTALL)
_DATA_MARKS = re.compile(r"<!\[CDATA\[(.*?)(?:\]\]>|\Z)", re.DOTALL)
_AS_HTML = {
    **dict.fromkeys(("ac:rich-text-body", "ac:layout-cell", "ac:adf-content"), "div"),
    "ac:plain-text-body": "pre",
    "ac:task-list": "ul",
    "ac:task": "li",
}
_SETTINGS = ("ac:placeholder", "ac:task-id", "ac:task-uuid", "ac:task-status", "ac:adf-attribute", "ac:adf-fallback")
# Of a macro's parameters, these are on the page: a panel's or a status's title, and an issue's key.
_SHOWN_PARAMETERS = ("title", "key")


def escape_data(source: str) -> str:
    """Write the bodies of macros and links as HTML text."""
    return _BODY_DATA.sub(lambda body: body[1] + escape("".join(_DATA_MARKS.findall(body[2]))), source)


def to_html(root: HtmlElement) -> None:
    """Rewrite a tree's macros, links and tasks in place."""
    for element in [element for element in root.iter() if element.tag.startswith("ac:")]:
        name = element.get("ac:name", "")
        if element.tag == "ac:parameter" and name == "language":
            for body in element.itersiblings("ac:plain-text-body"):
                body.set("data-info", element.text or "")
        if element.tag in _SETTINGS or (element.tag == "ac:parameter" and name not in _SHOWN_PARAMETERS):
            element.clear(keep_tail=True)
        elif element.tag == "ac:link" and not element.text_content().strip():
            targets = (part.get("ri:content-title") or part.get("ri:filename") for part in element.iter())
            element.text = next(filter(None, targets), element.get("ac:anchor", ""))
        elif element.tag == "ac:emoticon":
            element.tag = "img"
            element.set("alt", {"tick": "Yes", "cross": "No"}.get(name, ""))
        element.tag = _AS_HTML.get(element.tag) or ("span" if element.tag.startswith("ac:") else element.tag)
    for date in root.iter("time"):
        date.text = date.text or ("" if len(date) else date.get("datetime"))
