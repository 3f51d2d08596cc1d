"""The `local` provider, which needs no key or language model, and answers by quoting."""
