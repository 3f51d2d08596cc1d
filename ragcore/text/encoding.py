"""Sanitizing text so that it can be encoded as UTF-8."""


def replace_surrogates(text: str) -> str:
    """Combine surrogate pairs and replace lone surrogates, which terminals, streams and file names can produce."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
