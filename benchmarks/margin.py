"""How well the margin covers the input tokens that Gemini billed: python benchmarks/margin.py DATA."""

import argparse
import json
import statistics
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from ragcore.budget.request import REPLY_FRAMING_TOKENS, Request, Size, count_message, measure_request
from ragcore.formats import chat, gemini
from ragcore.messages import Message, Other, Reasoning, ToolSpec
from ragcore.models.calibration import Observation, margin_for
from ragcore.models.counters import load_counter

Json = dict[str, Any]

_MODEL = "gemini-flash-latest"
# The proxy keeps this many observations of each model.
_MAX_OBSERVATIONS = 100


def load_recordings(data: Path) -> dict[str, Json]:
    """Return every recorded exchange by name."""
    paths = sorted((data / "gemini-responses").glob("*.json"))
    return {path.stem: json.loads(path.read_text("utf-8")) for path in paths}


def get_chunks(recording: Json) -> list[Json]:
    """Return a response's chunks; one that was not streamed is a single chunk."""
    body = recording["response_body"]
    if recording["response_format"] == "json":
        return [body]
    return [json.loads(line[5:]) for line in body.splitlines() if line.startswith("data:")]


def get_response_parts(recording: Json) -> list[Json]:
    """Return the parts of a response, in order."""
    candidates = [candidate for chunk in get_chunks(recording) for candidate in chunk.get("candidates", [])]
    return [part for candidate in candidates for part in candidate.get("content", {}).get("parts", [])]


def filter_generations(recordings: dict[str, Json]) -> dict[str, Json]:
    """Return the successful calls of the method that ragcore uses."""
    return {
        name: recording
        for name, recording in recordings.items()
        if "generatecontent" in recording["path"].lower() and recording["status"] == 200
    }


def _get_signature(part: Json) -> str:
    return part.get("thoughtSignature", "").replace("-", "+").replace("_", "/")


def _read_message(content: Json, thinking: dict[str, int]) -> Message:
    parts = content["parts"]
    (message,) = gemini.read({"contents": [content]}).messages
    replayed = sum(thinking[_get_signature(part)] for part in parts if _get_signature(part))
    readable_parts = (part for part in message.parts if not isinstance(part, Other))
    return Message(message.role, (Reasoning(thought="", replayed_tokens=replayed), *readable_parts))


def rebuild_request(recording: Json, recordings: dict[str, Json]) -> Request:
    """Return a recorded request as ours; the thinking behind a signature comes from the call that made it."""
    thinking = {
        _get_signature(part): get_chunks(earlier)[-1]["usageMetadata"].get("thoughtsTokenCount", 0)
        for earlier in filter_generations(recordings).values()
        for part in get_response_parts(earlier)
    }
    body = recording["request_body"]
    config = body.get("generationConfig") or {}
    system = [part["text"] for part in (body.get("systemInstruction") or {}).get("parts", [])]
    return Request(
        messages=(
            *([Message.of("system", "".join(system))] if system else []),
            *(_read_message(content, thinking) for content in body["contents"]),
        ),
        tools=tuple(
            ToolSpec(
                name=tool["name"],
                description=tool["description"],
                parameters=tool.get("parameters") or tool["parameters_json_schema"],
            )
            for group in body.get("tools") or []
            for tool in group["functionDeclarations"]
        ),
        response_schema=config.get("responseJsonSchema"),
        max_output_tokens=config.get("maxOutputTokens", 1024),
    )


def load_observations(data: Path) -> dict[str, Observation]:
    """Return our size and Gemini's count for each recorded prompt."""
    recordings = load_recordings(data)
    return {
        name: (
            measure_request(rebuild_request(recording, recordings), load_counter()),
            get_chunks(recording)[-1]["usageMetadata"]["promptTokenCount"],
        )
        for name, recording in filter_generations(recordings).items()
    }


def load_run_observations(data: Path) -> list[list[Observation]]:
    """Return our size and Gemini's count for each request of each recorded agent run."""
    runs = []
    for line in (data / "agent-runs.jsonl").read_bytes().splitlines():
        messages = json.loads(line)["messages"]
        message_tokens = (count_message(chat.read_message(message, ""), load_counter()) for message in messages)
        request_tokens = list(accumulate(message_tokens, initial=REPLY_FRAMING_TOKENS))
        observations = [
            (Size(tokens=request_tokens[index], messages=index), usage.input_tokens)
            for index, message in enumerate(messages)
            if (usage := chat.read_usage(message.get("usage"))) and usage.input_tokens
        ]
        runs.append(observations)
    return runs


def print_initial_coverage(observations: dict[str, Observation]) -> None:
    """Print each recording's counts with the initial margin, then the coverage and the unused tokens."""
    margin = margin_for("gemini", [], _MODEL)
    unused_tokens = []
    print(f"{'recording':40}{'ours':>7}{'schema':>7}{'thought':>8}{'margin':>7}{'Gemini':>7}{'unused':>7}")
    for name, (size, billed_tokens) in observations.items():
        unused_tokens.append(size.tokens + margin.tokens(size) - billed_tokens)
        print(
            f"{name:40}{size.tokens:7}{size.schema_tokens:7}{size.thinking_tokens:8}"
            f"{margin.tokens(size):7}{billed_tokens:7}{unused_tokens[-1]:7}"
        )
    covered_count = sum(tokens >= 0 for tokens in unused_tokens)
    overcounted_count = sum(size.tokens >= billed_tokens for size, billed_tokens in observations.values())
    print(f"\nCovered: {covered_count} of {len(unused_tokens)} ({overcounted_count} with no margin)")
    print(f"Unused tokens: median {statistics.median(unused_tokens):.0f}, most {max(unused_tokens)}")


def print_estimated_coverage(observations: list[Observation]) -> None:
    """Print how a margin estimated from the earlier requests covers each request, and how often it changes."""
    ends = range(len(observations))
    margins = [margin_for("", observations[max(0, end - _MAX_OBSERVATIONS) : end], _MODEL) for end in ends]
    unused_ratios = [
        (size.tokens + margin.tokens(size)) / billed_tokens - 1
        for (size, billed_tokens), margin in zip(observations, margins, strict=True)
    ]
    print(f"\nAgent runs, one after another: {sum(ratio >= 0 for ratio in unused_ratios)} of {len(margins)} covered")
    print(f"Unused: mean {statistics.fmean(unused_ratios):.1%}, least {min(unused_ratios):.1%}")
    print(f"Margin changes: {sum(before != after for before, after in pairwise(margins))}")


def main() -> None:
    """Measure the initial margin on single recordings, and the estimated one on agent runs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds gemini-responses and agent-runs.jsonl")
    data_directory = parser.parse_args().data
    observations = load_observations(data_directory)
    if not observations:
        parser.error(f"{data_directory} has no recordings under gemini-responses")
    print_initial_coverage(observations)
    print_estimated_coverage([observation for run in load_run_observations(data_directory) for observation in run])


if __name__ == "__main__":
    main()
