import pytest

from ragcore.errors import InvalidInputError
from ragcore.knowledge.profile import Profile
from ragcore.text.languages import detect_language
from ragcore.text.sentences import split_sentences
from ragcore.text.words import extract_stems, split_words

RULES = {
    "en": "Staff get 25 days of paid leave a year, and they can carry five of them into the next year.",
    "de": "Die Mitarbeiter haben im Jahr 25 Tage Urlaub, und sie können davon fünf in das nächste Jahr mitnehmen.",
    "fr": "Les salariés ont 25 jours de congé par an, et ils peuvent en reporter cinq sur l'année suivante.",
    "es": "Los empleados tienen 25 días de vacaciones al año y pueden pasar cinco de ellos para el año siguiente.",
    "nl": "De medewerkers hebben 25 vakantiedagen per jaar en ze kunnen er vijf naar het volgende jaar meenemen.",
    "pl": "Pracownicy mają 25 dni urlopu w roku, ale mogą przenieść na następny rok tylko pięć, jeśli się zgłoszą.",
    "ru": "У сотрудников есть 25 дней отпуска в год, и они могут перенести пять из них на следующий год.",
    "zh": "员工每年有25天带薪假期，其中五天可以结转到下一年。",
    "ja": "社員には毎年25日の有給休暇があり、そのうち5日は翌年に繰り越せます。",
    "ko": "직원은 매년 25일의 유급 휴가를 받으며 그중 5일은 다음 해로 이월할 수 있습니다.",
    "other": "พนักงานได้รับวันลาพักร้อนปีละ 25 วัน",
}


@pytest.mark.parametrize("language", RULES)
def test_a_language_is_detected(language):
    assert detect_language(RULES[language]) == detect_language(f"{RULES[language]} " * 2000) == language


@pytest.mark.parametrize(
    "text", ["", "12 34", "SKU,Price\nDE-1,4\nLA-2,5", "Who is Miguel de Cervantes?", "fish setup"]
)
def test_without_evidence_the_language_is_the_expected_one(text):
    assert detect_language(text) == "en"
    assert detect_language("Urlaub beantragen", "de") == "de"


def test_a_profile_refuses_an_unknown_language():
    with pytest.raises(InvalidInputError, match="choose one of"):
        Profile.from_json('{"language": "klingon"}')


@pytest.mark.parametrize(
    ("language", "one", "other"),
    [
        ("en", "policy", "the policies"),
        ("de", "Haus", "die Häuser"),
        ("ru", "отпуск", "в отпуске"),
        ("en", "café", "cafe"),
    ],
)
def test_the_forms_of_a_word_share_a_stem(language, one, other):
    assert extract_stems(one, language) == extract_stems(other, language) != set()


def test_words_are_found_without_spaces_in_camel_case_and_with_vowel_marks():
    assert split_words("VPN的密码 noProxy छुट्टी") == ["vpn", "的密", "密码", "noproxy", "no", "proxy", "छुट्टी"]


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("de", ["Am 3. Oktober ist z. B. Berlin bzw. Bonn zu.", "Sonst nicht."]),
        ("fr", ["Voir Mme. Martin.", "Elle signe."]),
        ("zh", ["假期有25天。", "pnpm 可以用吗？"]),
        ("hi", ["छुट्टी मिलती है।", "वेतन भी।"]),
        ("en", ["Run `echo Done. Bye` first.", "Then stop."]),
        ("ru", [" ".join(["Сотрудники получают отпуск"] * 8) + ".", "Это всё."]),
    ],
)
def test_sentences_follow_the_rules_of_their_language(language, sentences):
    assert split_sentences(" ".join(sentences), language) == sentences
