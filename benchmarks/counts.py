"""Puts our count of recorded requests beside what their providers billed: python benchmarks/counts.py DATA.

Only requests whose whole input is visible are counted: none with stored input, a tool that the provider runs, or a
file given by its address. tiktoken's vocabularies have to be downloadable, or in TIKTOKEN_CACHE_DIR.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Any

from ragcore import fit_request, formats
from ragcore.messages import Media

_OWN_TOOL = {"function", "parameters", "input_schema", "functionDeclarations"}


def is_visible(row: dict[str, Any]) -> bool:
    """Return whether a request shows all that the model read."""
    request = row["request"]
    prompt = formats.named(row["format"]).read(request)
    media = [part for message in prompt.messages for part in message.parts if isinstance(part, Media)]
    hosted = any(not tool.keys() & _OWN_TOOL for tool in request.get("tools") or ())
    hosted = hosted or request.keys() & {"mcp_servers", "web_search_options"}
    return not (prompt.unseen or hosted or any(len(part.source) < 500 for part in media))


def main() -> None:
    """Print a row for each format."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds api-requests.jsonl")
    parser.add_argument("--each", action="store_true", help="also print each request")
    arguments = parser.parse_args()
    counts = defaultdict(list)
    for row in map(json.loads, (arguments.data / "api-requests.jsonl").read_bytes().splitlines()):
        usage = formats.named(row["format"]).read_response(row["response"]).usage
        if usage and usage.input_tokens and is_visible(row):
            receipt = fit_request(row["request"], 10**7, format=row["format"], model=row["model"]).receipt
            counts[row["format"]].append((receipt.total, receipt.total + receipt.margin, usage.input_tokens))
            if arguments.each:
                print(row["format"], row["model"], *counts[row["format"]][-1], json.dumps(row["request"])[:90])
    print(
        "| Format | Requests | Our count | Billed | Median ratio | Covered by the margin | Most short |\n"
        + "|---" * 7
        + "|"
    )
    for name, rows in counts.items():
        ours, _, billed = map(sum, zip(*rows, strict=True))
        ratio, covered = median(a / c for a, _, c in rows), sum(b >= c for _, b, c in rows)
        short = max(0, *(c - b for _, b, c in rows))
        print(f"| {name} | {len(rows)} | {ours:,} | {billed:,} | {ratio:.2f} | {covered} | {short:,} |")


if __name__ == "__main__":
    main()
