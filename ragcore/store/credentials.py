"""Decide whether a named value (a field, variable, header or query parameter) is a credential."""

import re
from enum import Enum, auto
from functools import lru_cache

MARK = "(secret)"
MAX_NAME_CHARS = 100

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# The patterns below match a name in snake_case, without its digits.
_SECRET = (
    r"(?:pass(?:word|wd|phrase|code)|secret|credential)s?|(?<![a-z])pwd?"
    r"|(?:api|access|account|app|auth|client|encryption|licen[cs]e|master|private|secret|signing|subscription)_?keys?"
    r"|(?:api|access|auth|authorization|bearer|bot|(?<![a-z])id|private|refresh|secret|security|session)_?token"
)
_AUTHENTICATION = r"(?<![a-z])(?:o?auth(?:_config)?|authorization|cookies?)"
_ENDS_WITH_SECRET = re.compile(rf"(?:{_SECRET}|{_AUTHENTICATION})(?:_(?:value|string|b|base|hash))?$")
_CONTAINS_SECRET = re.compile(rf"(?:{_SECRET})(?![a-z])")
_AMBIGUOUS_WORDS = frozenset({"key", "token", "pass", "auth", "jwt", "bearer", "pat", "salt", "dsn", "webhook"})
# Keys and tokens that identify data and grant no access.
_IDENTIFIER = re.compile(
    r"(?<![a-z])(?:page|next|continuation|cursor|sync|cache|idempotency|public|primary|foreign|sort|partition|object)"
    r"_(?:key|token)$|_(?:id|name|file|path|dir|ur[il]|type)$"
)
# The mark, a reference to a variable, a template slot or a masked value.
_PLACEHOLDER = re.compile(
    rf"{re.escape(MARK)}|\$[{{(]|\$[A-Z_][A-Z\d_]*(?![^\s\"'/:@])|\{{\{{|<[^<>]*>|<[A-Za-z_-]*$|\{{[\w.]*\}}|%(?:s|\w+%)$|[*.…]*$"
)
_GENERATED = re.compile(r"[A-Za-z\d+/=_.~:|-]{16,}")
_MIXED_RUN = re.compile(r"(?<![A-Za-z\d])(?=[A-Za-z]*+\d)(?=\d*+[A-Za-z])[A-Za-z\d]{8}")
_SETTING = re.compile(r"[\d.]{1,5}[a-z]?|true|false|yes|no|on|off|(?:[~.]?/|https?://).*", re.IGNORECASE | re.DOTALL)


class Sensitivity(Enum):
    """What a name implies about its value."""

    NONE = auto()
    # `token` may be a parser's and `key` a database's, so the value is a credential only if it looks generated.
    AMBIGUOUS = auto()
    # `PASSWORD_PROD` holds a credential, but `PASSWORD_LENGTH` holds a setting.
    LIKELY = auto()
    SECRET = auto()


@lru_cache(maxsize=4096)
def classify_name(name: str) -> Sensitivity:
    """Classify a name in any casing: `DB_PASSWORD`, `x-api-key` and `accessToken` are SECRET; `max_tokens` is NONE."""
    words = [word.lower() for word in _WORD.findall(name)]
    snake_case = "_".join(words)
    if snake_case.endswith("webhook_url"):  # its path is the credential
        return Sensitivity.SECRET
    if not words or _IDENTIFIER.search(snake_case):
        return Sensitivity.NONE
    if _ENDS_WITH_SECRET.search(snake_case):
        return Sensitivity.SECRET
    # Environment variables qualify the noun freely, as in STRIPE_KEY, SMTP_PASS and HF_TOKEN.
    if name.isupper() and len(words) > 1 and words[-1] in _AMBIGUOUS_WORDS:
        return Sensitivity.SECRET
    if _CONTAINS_SECRET.search(snake_case) or words[-1] == "pass":
        return Sensitivity.LIKELY
    return Sensitivity.NONE if _AMBIGUOUS_WORDS.isdisjoint(words) else Sensitivity.AMBIGUOUS


def is_credential(name: str, value: str) -> bool:
    """Return whether the literal `value` is a credential, given the `name` that it is assigned to."""
    sensitivity = classify_name(name[-MAX_NAME_CHARS:])
    if sensitivity is Sensitivity.NONE or is_placeholder(value):
        return False
    if sensitivity is Sensitivity.SECRET:
        # The shell's PWD is the working directory.
        return not (name.lower() == "pwd" and value.startswith("/"))
    if sensitivity is Sensitivity.LIKELY and (name.isupper() or name.lower().endswith("pass")):
        if name.lower() == "pass" and value.isalpha():
            return False
        return not _SETTING.fullmatch(value)
    return is_generated_token(value)


def is_placeholder(value: str) -> bool:
    """Return whether `value` is empty or stands in for a credential, like `${API_KEY}` or `<your key>`."""
    return bool(_PLACEHOLDER.match(value))


def is_generated_token(value: str) -> bool:
    """Return whether `value` is one token of 16 or more characters, with a run of 8 that mixes letters and digits."""
    return bool(_GENERATED.fullmatch(value) and _MIXED_RUN.search(value))
