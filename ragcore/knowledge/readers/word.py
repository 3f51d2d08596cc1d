"""Read Word documents. What mammoth would lose is first written into the document as plain runs."""

import re
from io import BytesIO
from typing import Any
from zipfile import ZipFile

import mammoth
from lxml import etree
from lxml.html import HtmlElement

from ragcore.knowledge.readers import markup
from ragcore.knowledge.readers.blocks import Reading, left_out
from ragcore.knowledge.readers.encoding import tidy
from ragcore.knowledge.readers.limits import office_file
from ragcore.knowledge.readers.text import CODE_FONT, reads_as_heading
from ragcore.knowledge.readers.word_numbering import Numbering, W, value

_M = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"
_STYLES = "\n".join(
    [
        "p.ragcore-code => pre:separator('\\n')",
        "r.ragcore-code => code",
        "p[style-name='Title'] => h1.title:fresh",
        "p[style-name^='toc '] => !",
        "p[style-name='List Bullet 2'] => ul|ol > li > ul > li:fresh",
        "p[style-name='List Number 2'] => ul|ol > li > ol > li:fresh",
    ]
)
_TEXT_PARTS = re.compile(r"word/(?:document\d*|footnotes|endnotes)\.xml")
_CODE_STYLE = re.compile(r"(?:source|html|inline)?(?:code|verbatim|preformatted|macrotext)(?:block|char)?", re.I)
_EQUATION_FORMS = {"f": "{}/{}", "sSup": "{}^{}", "sSub": "{}_{}", "sSubSup": "{}_{}^{}", "rad": "{}√{}"}
# In EMU, 914,400 to the inch. A smaller picture is taken for a logo or an icon.
_PICTURE_AREA = 6 * 914_400**2


def read(data: bytes) -> Reading:
    """A .docx file."""
    rewritten, warnings = _rewritten(office_file(data))
    converted = mammoth.convert_to_html(
        rewritten, style_map=_STYLES, include_embedded_style_map=False, convert_image=lambda image: []
    )
    root = markup.parse(converted.value)
    for numbered in root.iter("ol"):
        numbered.set("type", markup.OWN_NUMBERS)
    if not root.xpath("//h2") and not root.xpath("//h3"):
        _promote_bold_lines(root)
    return Reading(
        markup.walk(root, typeset=True), title=tidy(root.xpath("string(//h1[@class='title'])")), warnings=warnings
    )


def _rewritten(file: BytesIO) -> tuple[BytesIO, tuple[str, ...]]:
    """A copy with numbers, equations and code spelled out, and warnings of what cannot be."""
    copy, parser = BytesIO(), etree.XMLParser(huge_tree=True, resolve_entities=False)
    with ZipFile(file) as source, ZipFile(copy, "w") as target:
        names = dict.fromkeys(source.namelist())

        def part(name: str) -> Any:
            return etree.fromstring(source.read(name) if name in names else b"<none/>", parser)

        texts = {name: part(name) for name in names if _TEXT_PARTS.fullmatch(name)}
        warnings = _unread(list(texts.values()), part("word/comments.xml"))
        numbering = Numbering(part("word/numbering.xml"), part("word/styles.xml"))
        for name in names:
            if name in texts:
                _spell_out(texts[name], numbering)
                target.writestr(name, etree.tostring(texts[name]))
            else:
                target.writestr(name, source.read(name) if name.endswith((".xml", ".rels")) else b"")
    return copy, warnings


def _unread(roots: list[Any], comments: Any) -> tuple[str, ...]:
    def found(*tags: str) -> list[Any]:
        return [element for root in roots for element in root.iter(*tags)]

    sizes = [size for picture in found("{*}pic") if (size := picture.find("{*}spPr/{*}xfrm/{*}ext")) is not None]
    return left_out(
        {
            "large picture": sum(float(size.get("cx", 0)) * float(size.get("cy", 0)) > _PICTURE_AREA for size in sizes),
            "chart": len(found("{*}chart")),
            "SmartArt diagram": len(found("{*}relIds")),
            "embedded object": len(found(f"{W}object", f"{W}altChunk")),
            "comment": len(comments),
        }
    )


def _spell_out(root: Any, numbering: Numbering) -> None:
    # A text box is stored twice, and mammoth reads the fallback.
    for choice in list(root.iter("{*}Choice")):
        choice.clear()
    for run in list(root.iter(f"{W}r")):
        if value(run, "rPr/vanish") not in (None, "0", "false"):
            run.clear()
    for equation in list(root.iter(f"{_M}oMathPara", f"{_M}oMath")):
        equation.addnext(_run(_equation(equation)))
        equation.clear()
    _mark_code(root)
    for paragraph in root.iter(f"{W}p"):
        is_deleted = value(paragraph, "pPr/rPr/del") is not None
        if not is_deleted and (number := numbering.next(paragraph)) and paragraph.find(f".//{W}t") is not None:
            paragraph.insert(1, _run(f"{number} "))


def _run(text: str) -> Any:
    run = etree.Element(f"{W}r")
    etree.SubElement(run, f"{W}t").text = text
    return run


def _equation(node: Any) -> str:
    """An equation on one line, as in "(a+b)/2"."""
    kind = etree.QName(node).localname
    if kind in ("t", "r"):
        return "".join(node.itertext(f"{_M}t"))
    parts = [_equation(child) for child in node if not str(child.tag).endswith("Pr")]
    signs = {etree.QName(sign).localname: sign.get(f"{_M}val") for sign in node.iterfind(f"{_M}{kind}Pr/*")}
    if kind in _EQUATION_FORMS or kind == "nary":
        form = _EQUATION_FORMS.get(kind) or signs.get("chr", "∫").strip("{}") + "_{}^{} {}"
        return form.format(*(part if part.isalnum() or not part else f"({part})" for part in parts), "", "", "")
    if kind == "d":
        return f"{signs.get('begChr', '(')}{', '.join(parts)}{signs.get('endChr', ')')}"
    return {"m": "; ", "eqArr": "; ", "oMathPara": "; ", "mr": ", ", "func": " ", "limLow": "_"}.get(kind, "").join(
        parts
    )


def _mark_code(root: Any) -> None:
    """Give text in a code style or a typewriter font a style of ours, unless the whole document is typed so."""
    runs = [run for run in root.iter(f"{W}r") if run.find(f"{W}t") is not None]
    code = {run for run in runs if _is_code(run)}
    if len(code) > 0.8 * len(runs):
        return
    for paragraph in {run.getparent() for run in code}:
        own = [run for run in paragraph.iter(f"{W}r") if run.find(f"{W}t") is not None]
        if paragraph.tag == f"{W}p" and paragraph.getparent().tag != f"{W}tc" and code.issuperset(own):
            _set_style(paragraph, "p")
        else:
            for run in code.intersection(own):
                _set_style(run, "r")


def _is_code(run: Any) -> bool:
    fonts = run.find(f"{W}rPr/{W}rFonts")
    styles = (value(run, "rPr/rStyle"), value(run.getparent(), "pPr/pStyle"))
    in_font = fonts is not None and CODE_FONT.search(fonts.get(f"{W}ascii", ""))
    return bool(in_font) or any(_CODE_STYLE.fullmatch(style or "") for style in styles)


def _set_style(element: Any, kind: str) -> None:
    if (properties := element.find(f"{W}{kind}Pr")) is None:
        element.insert(0, properties := etree.Element(f"{W}{kind}Pr"))
    properties.insert(0, etree.Element(f"{W}{kind}Style", {f"{W}val": "ragcore-code"}))


def _promote_bold_lines(root: HtmlElement) -> None:
    """Many authors make a heading by setting a line in bold instead of giving it a style."""
    for paragraph in root.xpath("body/p[strong]"):
        text = paragraph.text_content().strip()
        if text == "".join(paragraph.xpath("strong//text()")).strip() and reads_as_heading(text):
            paragraph.tag = "h2"
