"""What each signal is worth, in log odds. benchmarks/fit_weights.py writes the file."""

import json
import math
from pathlib import Path

FILE = Path(__file__).with_name("weights.json")
# By the means that a search has, then by what is being decided, then by signal.
WEIGHTS: dict[str, dict[str, dict[str, float]]] = json.loads(FILE.read_bytes())


def chance(log_odds: float) -> float:
    """Turn log odds into a probability."""
    return 0.5 + 0.5 * math.tanh(log_odds / 2)
