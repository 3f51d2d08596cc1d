"""Read the main content of an HTML page."""

from lxml.html import HtmlElement

from ragcore.knowledge.readers import markup
from ragcore.knowledge.readers.blocks import Reading
from ragcore.knowledge.readers.encoding import decode, tidy

_FURNITURE_ROLES = ("navigation", "banner", "contentinfo", "search")


def read(data: bytes) -> Reading:
    """A page without its menus, banners and footers."""
    root = markup.parse(decode(data))
    markup.erase(root, _is_furniture)
    blocks = markup.walk(_main_content(root)) or markup.walk(root)
    # The tab's title usually repeats the first heading, with the site's name added.
    has_heading = bool(blocks) and blocks[0].kind == "heading" and blocks[0].level == 1
    return Reading(blocks, title="" if has_heading else tidy(root.findtext("head/title") or ""))


def _is_furniture(element: HtmlElement) -> bool:
    if element.tag in ("nav", "dialog") or element.get("role") in _FURNITURE_ROLES:
        return True
    if element.tag == "button":
        # An accordion's button holds its question.
        opens = "aria-expanded" in element.attrib or element.text_content().rstrip().endswith("?")
        return not opens and next(element.iterancestors("h2", "h3", "h4", "h5", "dt"), None) is None
    if element.tag in ("aside", "footer") or (element.tag == "header" and element.find(".//h1") is None):
        return not any(
            outer.tag in ("main", "article", "section") or outer.get("role") == "main"
            for outer in element.iterancestors()
        )
    return False


def _main_content(root: HtmlElement) -> HtmlElement:
    if len(marked := root.xpath("//*[self::main or @role='main']")) == 1:
        return marked[0]
    # An article may be only a teaser beside the real content.
    size = len("".join(root.text_content().split()))
    articles = root.xpath("//article")
    if len(articles) == 1 and 2 * len("".join(articles[0].text_content().split())) > size:
        return articles[0]
    return root
