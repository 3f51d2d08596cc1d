import pytest

from ragcore.budget.request import Request
from ragcore.errors import InvalidInputError
from ragcore.formats.base import Usage
from ragcore.messages import Message, ToolSpec
from ragcore.models.cost import CostModel, PromptCache, compute_prefix_share
from ragcore.models.counters import load_counter
from ragcore.models.pricing import Prices, choose_prices, get_listed_prices


@pytest.mark.parametrize("model", ["gpt-4o-2024-08-06", "openai/GPT-4o", "gemini-flash-latest", "claude-sonnet-4-5"])
def test_a_known_model_has_a_cheaper_cached_rate(model):
    prices = get_listed_prices(model)
    assert 0 < prices.cache_read_price < prices.input_price < prices.output_price
    assert "genai-prices" in prices.description


def test_an_unknown_model_gets_an_example_that_says_so():
    assert get_listed_prices("our-own-model") is get_listed_prices("") is None
    assert "example prices" in choose_prices("our-own-model").description


def test_a_typed_price_wins_and_keeps_the_models_discount():
    listed = get_listed_prices("gpt-4o")
    typed = choose_prices("gpt-4o", 10)
    assert (typed.input_price, typed.cache_read_price, typed.output_price) == (
        10,
        10 * listed.cache_read_price / listed.input_price,
        listed.output_price,
    )
    assert choose_prices("gpt-4o", 0, 0.075, 2) == Prices(
        input_price=0, cache_read_price=0.075, output_price=2, source="your prices"
    )
    for bad in (-1, float("nan"), float("inf")):
        with pytest.raises(InvalidInputError, match="Prices"):
            choose_prices("gpt-4o", bad)


def test_cached_tokens_are_part_of_the_input():
    assert (
        Prices(input_price=2, cache_read_price=0.5, output_price=10).compute_cost(
            Usage(input_tokens=3e6, cache_read_tokens=2e6, output_tokens=1e5)
        )
        == 2 + 1 + 1
    )


def test_the_cache_matches_the_longest_prefix_of_any_earlier_request():
    cache = PromptCache()
    assert cache.add_request([("a", 10), ("b", 20)]) == (30, 0)
    assert cache.add_request([("a", 10), ("c", 5), ("b", 20)]) == (35, 10)
    assert cache.add_request([("a", 10), ("b", 20), ("d", 1)]) == (31, 30)


def test_the_cost_model_applies_the_minimum_prefix_the_hit_rate_and_cache_writes():
    prices = Prices(cache_write_price=1.25, cache_write_1h_price=2)
    assert CostModel(prices).estimate_usage(1000, 900) == Usage(input_tokens=1000)
    assert CostModel(prices, writes_cache=False).estimate_usage(3000, 2000).cache_write_tokens == 0
    usage = CostModel(prices, hit_rate=0.5, write_1h_fraction=0.25).estimate_usage(3000, 2000)
    assert usage == Usage(input_tokens=3000, cache_read_tokens=1000, cache_write_tokens=2000, cache_write_1h_tokens=500)
    assert prices.compute_cost(usage) == pytest.approx((1000 * 0.1 + 1500 * 1.25 + 500 * 2) / 1e6)


def test_the_prefix_share_includes_part_of_a_message_and_nothing_after_changed_tools():
    def build_request(last_line, tools=()):
        return Request(messages=(Message.of("system", f"{'rule ' * 200}\n{last_line * 200}"),), tools=tools)

    previous = build_request("one ")
    tool = ToolSpec(name="add", description="Adds.", parameters={})
    assert compute_prefix_share(previous, previous, load_counter()) == pytest.approx(1, abs=0.01)
    assert compute_prefix_share(previous, build_request("two "), load_counter()) == pytest.approx(0.5, abs=0.02)
    assert compute_prefix_share(previous, build_request("one ", (tool,)), load_counter()) == 0
