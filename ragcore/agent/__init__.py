"""The assistant: runs one turn, from the question to the stored answer."""
