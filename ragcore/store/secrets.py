"""Redact passwords and keys in text, so that they are never stored."""

import re

from ragcore.store.assignments import find_assigned_credentials, is_source_code
from ragcore.store.credentials import (
    MARK,
    Sensitivity,
    classify_name,
    is_credential,
    is_generated_token,
    is_placeholder,
)

__all__ = ["MARK", "hide_secrets", "holds_secret", "is_named_in"]

# These always name a secret. A plain "key" or "token" may be a database's or a parser's.
_SURE_NAME = (
    r"pass(?:word|wd|code|phrase)|pwd?|pin(?: code| number)?|otp|cv[cv]|ssn|(?:card|social security) number"
    r"|(?:api|access|auth|secret|private|licen[cs]e|recovery|backup|security|verification|2fa|mfa|door|alarm)"
    r"[ _-]?(?:key|token|code|answer)"
)
_LONG_CHARS = 16
# A secret that is named in prose, as in "my password for the VPN is …". Its value runs to the end of the clause.
_NAMED = re.compile(
    rf"\b(?:(?P<sure>{_SURE_NAME})|key|token|secret|pass|credentials?)(?: (?:for|to|on|at)(?: [\w.-]+){{1,3}}?)?"
    r"(?:(?: is| was|['’]s)(?: now| actually)?:? |(?P<operator> ?[:=] ?))"
    # After an empty value, the next line may be another assignment.
    r"(?![ \t]*+\r?\n\s*+[^\s:=]{1,100}+ ?[:=])\s*+"
    r"(?P<first>\S{1,500}?(?: \d+\b)*+)(?=[.,;?]?(?:\s|$))(?P<rest>(?: (?!and |but |so )[^\s.,;?]+){0,6})",
    re.IGNORECASE,
)
_PEM_LABEL = r"[A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
# A secret that shows by its form, as the keys of well-known services do.
_KEY = re.compile(
    r"(?:(?<![\w-])|(?<=\\n))(?:(?:[spr]k|xox[a-z]|glpat)[-_][\w-]{16,}|(?:gh[pousr]|github_pat|hf|gsk)_\w{20,}"
    r"|AIza[\w-]{30,}|ya29\.[\w.-]{20,}|A[KS]IA[A-Z\d]{16}|eyJ[\w-]{8,2000}+\.[\w-]{8,}+\.[\w-]+)"
    rf"|-----BEGIN {_PEM_LABEL}(?:(?:[^-]|-(?!----))*+-----END {_PEM_LABEL}|[^-]*+)"
)
# A password may contain "@", so userinfo runs to the last one.
_USERINFO = re.compile(r"""://(?:(?P<user>[^\s:/"'@]{0,200}+):)?(?P<value>[^\s/"']{1,500})@(?=[\w\[$({])""")
_QUERY_PARAMETER = re.compile(r"""[?&#](?P<name>[\w.-]{1,100}+)=(?P<value>[^\s&#?"'<>\\]*[^\s&#?"'<>\\.,;)\]])""")
# These grant access in a URL, and are ordinary words elsewhere.
_SIGNED_URL_PARAMETER = re.compile(r"key|token|sig|(?:[\w-]*-)?signature", re.IGNORECASE)
_BEARER_TOKEN = re.compile(r"Bearer (?P<value>[\w.~+/-]{8,}+=*)")
_BASIC_AUTH_OPTION = re.compile(r""" (?:-u|--user) ["']?[\w.@-]++:(?!\d+\s)(?P<value>[^\s"']++)""")
_IDENTIFIER = re.compile(r"[A-Za-z_]+")
_PLAIN_WORD = re.compile(r"[^\W\d_][a-zß-ÿ'’-]*!?|[A-Z]+")


def hide_secrets(text: str, *, words_too: bool = False) -> str:
    """Replace each secret in `text` with MARK.

    In prose, a plain word may be a password or its state ("swordfish", "expired"), so it is replaced only with
    `words_too`.
    """
    text = _KEY.sub(MARK, text)
    text = _USERINFO.sub(_redact_userinfo, text)
    text = _QUERY_PARAMETER.sub(_redact_query_parameter, text)
    text = _BASIC_AUTH_OPTION.sub(_redact_value, text)
    text = _redact_assignments(text)
    text = _BEARER_TOKEN.sub(_redact_bearer_token, text)
    return _NAMED.sub(lambda match: _redact_prose(match, words_too=words_too), text)


def is_named_in(text: str) -> bool:
    """Whether a text speaks of a password or a key, with or without its value."""
    return bool(re.search(rf"\b(?:{_SURE_NAME})\b", text, re.IGNORECASE))


def holds_secret(text: str) -> bool:
    """Whether a text gives a value for a password or key, or did before it was hidden."""
    return MARK in hide_secrets(text, words_too=True)


def _redact_value(match: re.Match[str]) -> str:
    """Return the matched text with MARK in place of its `value` group."""
    if is_placeholder(match["value"]) or match["value"] == MARK[:-1]:
        return match[0]
    return match.string[match.start() : match.start("value")] + MARK + match.string[match.end("value") : match.end()]


def _redact_userinfo(match: re.Match[str]) -> str:
    """Userinfo with no colon is a user name (`ssh://git@host`) or a token."""
    return _redact_value(match) if match["user"] is not None or is_generated_token(match["value"]) else match[0]


def _redact_query_parameter(match: re.Match[str]) -> str:
    is_secret = _SIGNED_URL_PARAMETER.fullmatch(match["name"]) or is_credential(match["name"], match["value"])
    return _redact_value(match) if is_secret else match[0]


def _redact_bearer_token(match: re.Match[str]) -> str:
    return match[0] if _PLAIN_WORD.fullmatch(match["value"].rstrip(".")) else _redact_value(match)


def _redact_assignments(text: str) -> str:
    pieces, offset = [], 0
    for start, end in find_assigned_credentials(text):
        pieces += [text[offset:start], MARK]
        offset = end
    return "".join([*pieces, text[offset:]])


def _is_reference(value: str) -> bool:
    """Return whether `value` is a variable, an expression, a path or punctuation."""
    if _IDENTIFIER.fullmatch(value):
        return value.islower() or is_source_code(value) or classify_name(value) is not Sensitivity.NONE
    return is_source_code(value) or value.startswith("/") or not any(map(str.isalnum, value))


def _redact_prose(match: re.Match[str], *, words_too: bool) -> str:
    value = match["first"]
    unquoted = value.strip("\\\"'`,)")
    is_plain = _PLAIN_WORD.fullmatch(value)
    if (
        MARK in value
        or is_placeholder(unquoted)
        or match["rest"].startswith(f" {MARK}")
        or (is_plain and not words_too)
    ):
        return match[0]
    if match["operator"] and not is_plain and _is_reference(unquoted):
        return match[0]
    is_long = len(unquoted) >= _LONG_CHARS and not (match["operator"] or is_source_code(unquoted))
    if not (match["sure"] or is_long or is_generated_token(unquoted)):
        return match[0]
    return match.string[match.start() : match.start("first")] + MARK + ("" if is_plain else match["rest"])
