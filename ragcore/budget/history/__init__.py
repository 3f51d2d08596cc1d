"""Stage 3: select the steps of a conversation that stay within history's allocation.

In order of priority, these stay:

1. System messages, pinned messages, the current request and the first task (`required`).
2. The newest messages, whole and contiguous (`window`).
3. The user's other messages, and the latest small call of each tool (`retention`).
4. A log of the dropped tool calls, and the identifiers in dropped messages (`digest`).

`selector` decides when the window moves.
"""
