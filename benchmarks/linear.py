"""Checks that ten times the input takes about ten times as long to read and chunk, however it is made.

python benchmarks/linear.py [--size 5000] [SUFFIX ...]

Each input is a run of one character or token, or an ordinary file repeated. Times are CPU seconds.
"""

import argparse
import gc
import time
from contextlib import suppress

from ragcore.errors import DocumentError
from ragcore.knowledge.indexing.chunking import chunk
from ragcore.knowledge.readers.formats import read

MOST = 15
# Below this, a ratio is mostly noise.
LEAST_SECONDS = 0.1

PROSE = [*".?!-_*`[(<{\"' \n\t1aA字", ". ", "a. ", "A? ", "Q: ", "1.", "1.1 A\n", "` ", "a?\n\n", "- a\n", "```\n"]
RUNS = {
    ".txt": [
        *PROSE,
        "a line that was wrapped at forty columns and\n",
        "=",
        ":\n",
        ":\n  ",
        "a:\n  b=\n",
        "(a) ",
        "```a\nb\n",
    ],
    ".md": [
        *PROSE,
        *"#>|~:&\\",
        *["{% ", "{{< ", "{{", "{/*", "<A ", '<A b="', "<A {", "<A/>", ":::", ":::a\n", "[a](", "[a](b) ", "[^1]"],
        *[
            "*a ",
            "~~a ",
            "<b>",
            "</b>",
            "<!--",
            "<div>\n",
            "|a|b|\n",
            "# a\n",
            '!!! a "',
            "``a`",
            "a: b\n",
            "![",
            "<a ",
        ],
        *["{% highlight a %}\n", "[a]: b\n", "a\n", "&a", "`a` ", "\xa0"],
    ],
    ".html": [
        *[
            "<button>a</button> b",
            "<button>",
            "<div>",
            "<p>a",
            "<br>",
            "<br> ",
            "<b>a</b>",
            "<li>a",
            "<td>a",
            "</html ",
        ],
        *["<tr><td>a<td>b", "<table>", "<a href=b>a</a> ", "<code>a</code>", "<script></script>a", "<!---->a", "<"],
        *["<sup><a href=#fn1>1</a></sup>", "<p hidden>a</p>b", "<dt>a<dd>b", "<h2>a</h2>", "<aside>a</aside>", "&"],
    ],
    ".csv": [*',;"\n 1', "a,", "a,1\n", "a,b\n\n", "a,1\n\nb,c\n", "- ", '""'],
    ".rst": [
        "a",
        " ",
        "\n",
        "*a ",
        "*a\n\n",
        "`a ",
        ":a:",
        ":a:`b` ",
        "a\n\n",
        ".. a::\n\n",
        "- a\n",
        "a-",
        "a\n=\n\n",
        "a_ ",
    ],
    ".json": ["[", '{"a":', "1", " "],
    ".jsonl": ['{"a": "b"}\n', "a\n"],
    ".yaml": ["- a: b\n", "[", "a: b\n", " ", "- "],
    ".py": ["a\n", " ", "\n", "#\n", "def a():\n    pass\n", "a"],
    ".eml": ["a ", "a: b\n", "> a\n"],
}
OPENINGS = {".md": ["", "---"], ".html": ["<p id=fn1>Note</p><table>"], ".eml": ["Subject: a\n", "Subject: a\n\n"]}


def seconds(suffix: str, text: str) -> float:
    gc.collect()
    started = time.process_time()
    with suppress(DocumentError):
        chunk(read(f"a{suffix}", text.encode()), name="a")
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suffixes", nargs="*", default=list(RUNS))
    parser.add_argument("--size", type=int, default=3000, help="characters in the smaller input")
    arguments = parser.parse_args()
    for suffix in arguments.suffixes:
        seconds(suffix, "Subject: This loads the reader.")
        worst, slowest = 0.0, 0.0
        cases = [(opening, run) for opening in OPENINGS.get(suffix, [""]) for run in RUNS[suffix]]
        for opening, run in cases:
            small, large = (opening + run * (n * arguments.size // len(run)) + "x" for n in (1, 10))
            taken = seconds(suffix, large)
            ratio = taken / seconds(suffix, small) if taken > LEAST_SECONDS else 0.0
            if ratio > MOST:  # perhaps only a busy moment
                ratio = min(taken, seconds(suffix, large), seconds(suffix, large)) / seconds(suffix, small)
            worst, slowest = max(worst, ratio), max(slowest, taken)
            if ratio > MOST or taken > 3:
                print(f"  {suffix} {opening!r} + {run!r} x n: {ratio:.1f} times as long, {taken:.2f} s", flush=True)
        print(f"{suffix:7}{len(cases):4} inputs, worst ratio {worst:4.1f}, slowest {slowest:.2f} s", flush=True)


if __name__ == "__main__":
    main()
