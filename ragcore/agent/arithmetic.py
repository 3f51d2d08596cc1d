"""Parsing of simple arithmetic, in words or symbols, into a chain of calculator calls."""

import ast
import re
from dataclasses import dataclass

from ragcore.text.words import expand_shorthand

_VALUE = r"(-?[\d.]+|that)"
# Applied in order, these rewrite a request as a Python expression in which `that` is the previous result.
_REWRITE_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?<=\d),(?=\d{3})|[$€£]", ""),
        (
            r"^((ok(ay)?|thanks|great|now|then|and|next|please|(can|could) you|use (the|your) calculator to)\b\W? *)+",
            "",
        ),
        (r",? *(please|for me)$", ""),
        (r"^(calculate|compute|work out|what is|what's|how much is):? *", ""),
        (r"\b(it|this|the (result|answer|total))\b", "that"),
        (rf"^(?:add|(?:the )?sum of) {_VALUE} (?:and|to) {_VALUE}", r"\2 + \1"),
        (rf"^subtract {_VALUE} from {_VALUE}", r"\2 - \1"),
        (rf"^(?:multiply|(?:the )?product of) {_VALUE} (?:by|and|with) {_VALUE}", r"\1 * \2"),
        (rf"^divide {_VALUE} by {_VALUE}", r"\1 / \2"),
        (rf"^([\d.]+) ?(?:%|percent) of {_VALUE}", r"\2 * \1 / 100"),
        (r"^double that$", "that * 2"),
        (r"^halve that$", "that / 2"),
        (r"\b(plus|add)\b", "+"),
        (r"\b(minus|subtract|take away)\b", "-"),
        (r"\b(times|multipl(y|ied) by)\b|×|(?<=[\d ])x(?=[\d ])", "*"),
        (r"\bdivided? by\b|÷", "/"),
        (r"^(?=[+*/]|- )", "that "),
    ]
]
_OPERATIONS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"}
_DATE_OR_PHONE_NUMBER = re.compile(r"\d+([-/])\d+\1\d+")
_MAX_MESSAGE_CHARS = 200


@dataclass(frozen=True)
class Calculation:
    """One calculator call. An operand of None stands for the previous result."""

    operation: str
    a: float | None
    b: float | None


def parse_calculations(message: str) -> list[Calculation]:
    """Return the calculator calls that `message` requests, in order, or [] if it is not one chain of arithmetic."""
    if len(message) > _MAX_MESSAGE_CHARS:
        return []
    text = expand_shorthand(message).lower().strip(" ?.!=\n")
    for pattern, replacement in _REWRITE_RULES:
        text = pattern.sub(replacement, text)
    is_ambiguous = _DATE_OR_PHONE_NUMBER.fullmatch(text) and "calculate" not in message.lower()
    if is_ambiguous or not re.fullmatch(r"([-+*/(). \d]|that)+", text):
        return []
    try:
        return _flatten_expression(ast.parse(text.strip(), mode="eval").body)
    except SyntaxError, ValueError, KeyError, TypeError:
        return []


def _flatten_expression(node: ast.expr) -> list[Calculation]:
    if not isinstance(node, ast.BinOp):
        return []
    left_calls = _flatten_expression(node.left)
    right_calls = _flatten_expression(node.right)
    left_operand = _parse_operand(node.left)
    right_operand = _parse_operand(node.right)
    if (left_calls or right_calls) and left_operand is None and right_operand is None:
        raise ValueError("Both operands are intermediate results, but a chain keeps only one.")
    return [*left_calls, *right_calls, Calculation(_OPERATIONS[type(node.op)], left_operand, right_operand)]


def _parse_operand(node: ast.expr) -> float | None:
    if isinstance(node, ast.BinOp | ast.Name):
        return None
    number: float = ast.literal_eval(node) + 0
    return number
