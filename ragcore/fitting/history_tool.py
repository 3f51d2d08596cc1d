"""The definition of `read_history` as a tool, for a model to read."""

from ragcore.messages import Json

TOOL_NAME = "read_history"

READ_HISTORY_TOOL: Json = {
    "type": "function",
    "function": {
        "name": TOOL_NAME,
        "description": (
            "Read earlier messages and tool results of this conversation that were left out or cut, verbatim. "
            "Give index, query or both."
        ),
        "parameters": {
            "type": "object",
            "properties": {
                "index": {
                    "type": ["integer", "null"],
                    "description": "A message's index, such as 12 for [12] in the list of tool calls.",
                },
                "query": {"type": ["string", "null"], "description": "Exact text or keywords to search for."},
            },
        },
    },
}
