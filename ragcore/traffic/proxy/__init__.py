"""The proxy: it relays a provider's API, holding each request to a budget and recording it."""
