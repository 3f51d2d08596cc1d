"""Editing a collection's rules, language, contact, suggestions and few-shot examples."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import streamlit as st

from ragcore.errors import InvalidInputError
from ragcore.knowledge.collection import Collection
from ragcore.knowledge.profile import CuratedExample, Profile
from ragcore.text.languages import LANGUAGE_NAMES
from ragcore.ui.editor import Editor, Rows, Values

_TEXTS = ("description", "rules", "language", "contact")


def editor_key(collection: str) -> str:
    """Name the editor of a collection's profile."""
    return f"profile_{collection}"


def draw(collection: Collection) -> None:
    """Draw the fields and their Save button."""
    editor = Editor(editor_key(collection.name), lambda: _values(collection.profile()))
    left, right = st.columns(2)
    with left:
        editor.field(
            st.text_input, "description", "What these documents cover", help="Helps to tell what is off topic."
        )
        editor.field(st.text_area, "rules", "Assistant rules", help="Sent with every request, so keep them short.")
    with right:
        language, contact = st.columns([2, 3])
        with language:
            editor.field(_language_box, "language", "Language", help="Chooses how words are matched.")
        with contact:
            offered = "Offered when the documents have no answer, or someone asks for a person."
            editor.field(st.text_input, "contact", "Contact", placeholder="help@example.com", help=offered)
        editor.field(st.text_area, "suggestions", "Suggested questions, one a line")
    st.markdown("Few-shot examples :small[:gray[The ones most like a question are sent with it, to set the style.]]")
    columns = {
        "user": st.column_config.TextColumn("User", width="medium"),
        "assistant": st.column_config.TextColumn("Assistant", width="large"),
        "tags": "Tags",
        "difficulty": "Difficulty",
    }
    editor.grid("examples", columns, height=280)
    editor.buttons(lambda values: _save(collection, values))


def _language_box(label: str, value: str, **options: Any) -> None:
    codes = ["", *sorted(LANGUAGE_NAMES, key=LANGUAGE_NAMES.__getitem__)]
    st.selectbox(label, codes, codes.index(value), lambda code: LANGUAGE_NAMES.get(code, "Detect it"), **options)


def _values(profile: Profile) -> Values:
    examples = [vars(example) | {"tags": ", ".join(example.tags)} for example in profile.examples]
    texts = {name: getattr(profile, name) for name in _TEXTS}
    return texts | {"suggestions": "\n".join(profile.suggestions), "examples": examples}


def _save(collection: Collection, values: Values) -> Values:
    profile = replace(
        collection.profile(),
        **{name: values[name] for name in _TEXTS},
        suggestions=tuple(dict.fromkeys(filter(None, map(str.strip, values["suggestions"].splitlines())))),
        examples=tuple(_examples(values["examples"])),
    )
    collection.save_profile(profile)
    return _values(profile)


def _examples(rows: Rows) -> Iterator[CuratedExample]:
    taken = {row.get("id") for row in rows}
    unused = (name for number in count(1) if (name := f"example-{number}") not in taken)
    for number, row in enumerate(rows, start=1):
        user, assistant = row["user"].strip(), row["assistant"].strip()
        if bool(user) != bool(assistant):
            raise InvalidInputError(f"Example {number} needs both a User and an Assistant text. Nothing was saved.")
        if user:
            yield CuratedExample(
                id=row.get("id") or next(unused),
                user=user,
                assistant=assistant,
                tags=tuple(filter(None, map(str.strip, row["tags"].split(",")))),
                difficulty=row["difficulty"] or "medium",
            )
