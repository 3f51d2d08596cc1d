"""A cache for functions of long texts, which a conversation resends with every request."""

from collections.abc import Callable, Hashable
from functools import wraps
from itertools import islice
from typing import Any, cast


def cache_by_hash[Function: Callable[..., Any]](max_size: int) -> Callable[[Function], Function]:
    """Cache a function's newest results. Unlike `lru_cache`, keep only the hash of its first argument, a string.

    Args:
        max_size: The number of results at which the older half is evicted.
    """

    def decorate_function(function: Function) -> Function:
        results: dict[Hashable, Any] = {}

        @wraps(function)
        def call_cached(text: str, *arguments: Hashable) -> Any:
            key = hash(text), len(text), arguments
            result = results.get(key)
            if result is None:
                if len(results) >= max_size:
                    # Iterate over a copy, because other threads may add results.
                    for old_key in islice(results.copy(), max_size // 2):
                        results.pop(old_key, None)
                result = function(text, *arguments)
                results[key] = result
            return result

        return cast(Function, call_cached)

    return decorate_function
