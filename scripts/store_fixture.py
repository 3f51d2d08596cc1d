"""Write tests/fixtures/store-VERSION.db.gz, a small store with one of everything. Run it once for each release.

Usage: python -m scripts.store_fixture
"""

import gzip
import json
import tempfile
import tomllib
from pathlib import Path

from ragcore import Assistant, Budget, Settings
from ragcore.evals.cases import Case
from ragcore.evals.lab.sweep import run_sweep
from ragcore.evals.runner import evaluate
from ragcore.evals.suites import add_turn, load_suite, save_cases
from ragcore.knowledge.profile import Profile
from ragcore.store.presets import Presets
from ragcore.store.questions import OpenQuestions
from ragcore.store.traffic import Logs
from ragcore.traffic.logs.files import add_sample

ROOT = Path(__file__).parent.parent
DOCUMENT = b"# Leave\n\nStaff get 25 days of paid leave a year.\n\n## Sickness\n\nReport sickness on form HR-7."
QUESTION = "How many days of paid leave do staff get?"
ARTICLES = [
    {"id": 1, "title": "Parking", "audience": "public", "body": "Visitors park in the north lot. " * 12},
    {"id": 2, "title": "Server room", "audience": "staff", "body": "The server room is on floor nine. " * 12},
]


def main() -> None:
    """Use the product in an empty home, and keep its database."""
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    with tempfile.TemporaryDirectory() as home:
        settings = Settings(home=home, provider="local", phoenix="off", collection="default", rerank=False)
        assistant = Assistant(settings)
        collection = assistant.library.collection()
        collection.add("leave.md", DOCUMENT)
        collection.save_profile(Profile(rules="Be kind.", suggestions=(QUESTION,)))
        for message in ("I work in the Lisbon office.", "Calculate 3 + 4", QUESTION):
            assistant.ask(message, conversation="first", user="ana")
        assistant.facts("ana").pin(assistant.facts("ana").all()[0].id)
        for message in ("I live in Leeds.", "I live in York."):
            assistant.ask(message, conversation="moving", user="bo")
        collection.add("help.json", json.dumps(ARTICLES).encode(), metadata={"team": "facilities"})
        filtered_turn = assistant.ask(
            "Where do visitors park?", conversation="filtered", user="cy", where={"audience": "public"}
        )
        assistant.ask("Forget everything about me", conversation="pending", user="cy")
        OpenQuestions(assistant.library.database, "cy", "unanswered").add("Is the canteen open?", 0)
        add_sample(Logs(assistant.library.database))
        save_cases(settings, [Case(question=QUESTION, answers=("25 days",), evidence=("25 days of paid leave",))])
        add_turn(assistant, filtered_turn)
        evaluate(load_suite(settings), settings)
        run_sweep(load_suite(settings), settings)
        Presets(assistant.library.database).save("Lean", Budget(500, caps={"retrieval": 128}))
        assistant.library.database.query("VACUUM INTO ?", [str(copy := Path(home, "copy.db"))])
        (ROOT / "tests" / "fixtures" / f"store-{version}.db.gz").write_bytes(gzip.compress(copy.read_bytes(), mtime=0))


if __name__ == "__main__":
    main()
