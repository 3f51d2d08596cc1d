"""Find credentials that are assigned to a name in text: .env, shell, YAML, INI, XML, HTTP headers and source code."""

import re
from collections.abc import Iterator

from ragcore.store.credentials import MAX_NAME_CHARS, Sensitivity, classify_name, is_credential

# A value is classified by this many characters, which keeps the scan linear where assignments overlap.
_INSPECTED_CHARS = 256

_NAME = rf"[\w.-]{{2,{MAX_NAME_CHARS}}}+"
_ASSIGNMENT = re.compile(
    # In a JSON string that could not be parsed, newlines and quotes are still escaped.
    rf"(?:(?<![\w.\\-])|(?<=\\[nrt])|(?<=\\)(?![nrt]))(?P<name>{_NAME})(?P<separator>"
    r"""[\\"'\]]{0,9}+(?:[ \t]{0,40}+(?::[ ]?\w{1,20}[ ]=|:=|=>|=(?![=~])|:(?!:|//))"""
    # Kubernetes puts the name and the value on consecutive lines.
    r"|\r?\n[\d\s:|→]{1,60}+value:)[ \t]*+"
    rf"|>(?=[^<\n]{{1,{_INSPECTED_CHARS}}}+</(?P=name)>))"
    rf"|(?<![\w-])(?P<option>--{_NAME})[ ](?!-)"
    rf"|\b(?:ENV|setenv|setx)[ ](?P<variable>{_NAME})[ ]"
)
_SCHEME = r"(?:(?i:bearer|basic|token|bot|api-?key|negotiate)[ ]++)?+"
_QUOTED_VALUE = re.compile(
    rf"""(?P<quote>\\*+(?:\"\"\"|'''|["'`])){_SCHEME}(?P<value>(?:(?!(?P=quote))(?:\\.|[^\n]))*+)"""
)
# In a .env file, a quoted value may span lines.
_CONTINUED_LINES = re.compile(r"""\n[^"']{1,8192}+(?P<quote>["'])(?=\r?\n|$)""")
_BLOCK_VALUE = re.compile(r"[|>][+-]?\r?\n(?P<indent>[ ]++)(?P<value>[^\n]++(?:\n(?P=indent)[^\n]++)*+)")
# An unquoted value ends at white space, at a closing tag, or where the next assignment starts.
_BARE_VALUE = re.compile(rf"""{_SCHEME}(?P<value>(?:(?!\\[nr]|</|[;&,]["']?[\w -]{{1,40}}["']?[=:])\S)++)""")
# Cookies and Digest parameters are lists, and a passphrase in a .env file needs no quotes.
_MORE_PAIRS = re.compile(r"""(?:;[ ]?[\w.-]++=[^\s;"'\\]*+)++""")
_MORE_WORDS = re.compile(r"(?:[ ][^\W_]++){2,}+(?=\r?\n)")
_CLOSING_PUNCTUATION = "\"'`\\,;.)]}"

_KEYWORD = re.compile(r"none|null|nil|undefined|true|false|str|string|bytes|int|number|bool|boolean|any", re.IGNORECASE)
# A call, a subscript, an attribute path or a collection.
_EXPRESSION = re.compile(r"[!*&]{0,2}[A-Za-z_][\w.:]*+(?:[(\[]|->|<[A-Za-z])|[a-z_]\w*+(?:\??\.[A-Za-z_]++)++$|[(\[{]")
_VARIABLE = re.compile(r"[$&*]?[A-Za-z_]++(?:\.[A-Za-z_]++)*+")
_CALL_SYNTAX = re.compile(r"""[(\[]["')]|,$""")
_PASSWORD_SYMBOL = re.compile(r"\w[!@#$%^&]")
_LINE_END = re.compile(r"""[ \t]*+(?:[\r\n#]|\\[nr]|["'`]|$)""")


def find_assigned_credentials(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end index of each credential that `text` assigns to a name, in order."""
    end = 0
    for assignment in _ASSIGNMENT.finditer(text):
        name = assignment["name"] or assignment["option"] or assignment["variable"]
        if assignment.end() <= end or classify_name(name) is Sensitivity.NONE:
            continue
        if span := _find_literal(name, assignment) or _find_bare_value(name, assignment):
            end = span[1]
            yield span


def is_source_code(value: str) -> bool:
    """Return whether an unquoted `value` is a keyword, a type or an expression, and so not a literal."""
    return bool(_KEYWORD.fullmatch(value) or (_EXPRESSION.match(value) and not _PASSWORD_SYMBOL.search(value)))


def _find_literal(name: str, assignment: re.Match[str]) -> tuple[int, int] | None:
    """Return the span of a credential in quotes or in a YAML block scalar."""
    text, start = assignment.string, assignment.end()
    for pattern in (_QUOTED_VALUE, _BLOCK_VALUE):
        prefix = pattern.match(text, start, start + _INSPECTED_CHARS)
        # In `input("Password: ")`, the quote closes a string.
        if prefix and not prefix["value"].startswith((")", ",", " ")) and is_credential(name, prefix["value"]):
            literal = pattern.match(text, start) or prefix
            continued = _CONTINUED_LINES.match(text, literal.end())
            if continued and continued["quote"] == literal.groupdict().get("quote"):
                return literal.start("value"), continued.start("quote")
            return literal.span("value")
    return None


def _find_bare_value(name: str, assignment: re.Match[str]) -> tuple[int, int] | None:
    """Return the span of an unquoted credential."""
    text, start = assignment.string, assignment.end()
    prefix = _BARE_VALUE.match(text, start, start + _INSPECTED_CHARS)
    if not prefix or prefix["value"][0] in "\"'`\\|":
        return None
    value = prefix["value"].rstrip(_CLOSING_PUNCTUATION)
    is_environment = name.isupper() and assignment["separator"] == "="
    if not is_credential(name, prefix["value"]) or not is_credential(name, value) or _KEYWORD.fullmatch(value):
        return None
    has_scheme = prefix.start("value") > start
    if not (has_scheme or _is_literal(name, value, assignment, prefix)):
        return None
    full_match = _BARE_VALUE.match(text, start) or prefix
    end = full_match.start("value") + len(full_match["value"].rstrip(_CLOSING_PUNCTUATION))
    if name.lower().endswith("cookie") and (pairs := _MORE_PAIRS.match(text, end)):
        end = pairs.end()
    elif is_environment and (words := _MORE_WORDS.match(text, end)):
        end = words.end()
    return full_match.start("value"), end


def _is_literal(name: str, value: str, assignment: re.Match[str], match: re.Match[str]) -> bool:
    """Distinguish `password: swordfish` from `password = getpass()`, `f(password=word)` and `password: the user's`."""
    separator, following = assignment["separator"] or " ", match["value"][len(value) :]
    if name.isupper() and separator == "=":
        return not (is_source_code(value) and _CALL_SYNTAX.search(match["value"]))
    if not _VARIABLE.fullmatch(value):
        return any(map(str.isalnum, value)) and not is_source_code(value)
    if following.startswith((",", ")", "}")) or ("." in value and " =" in separator):
        return False
    if not name.isupper() and _is_named_like_credential(value, name):
        return False
    if separator in ("=", ">", " "):
        return True
    return not following.startswith((";", ".")) and bool(_LINE_END.match(match.string, match.end()))


def _is_named_like_credential(variable: str, name: str) -> bool:
    """Return whether `variable` repeats `name` (`self.password = password`) or is like `new_password`."""
    if variable.isalpha():
        return variable.lower() == name.rpartition(".")[2].lower().lstrip("_")
    return classify_name(variable) is not Sensitivity.NONE
