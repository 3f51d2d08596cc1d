"""Credential redaction in text and in JSON values."""

import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragcore.store.redaction import redact_credentials
from ragcore.store.secrets import MARK, hide_secrets

GENERATED = "9f8c2e71b04d4a6f8e35c7d1a2b3c4d5"
PEM = "-----BEGIN RSA PRIVATE KEY-----\nDEK-Info: AES-128-CBC,1F\n\nMIIEow\n-----END RSA PRIVATE KEY-----"

# Each template, with a credential for its slot.
ASSIGNMENTS = [
    ("OPENAI_API_KEY=%s\nPORT=8080", "abc123"),
    ("DB_PASSWORD=%s\nDB_USER=app", "plainword"),
    ("POSTGRES_PASSWORD=%s", "password"),
    ("DB_PASSWORD=%s", 'p@ss"w0rd;x(y'),
    ("DB_PASSWORD=%s # rotated", "open.sesame"),
    ("db:\n  password: %s\n", "open.sesame"),
    ("db:\n  password: %s\n", "xK9(m#P2"),
    ("DB_PASSWORD=%s\r\n", "$ecret!"),
    ("DB_PASSWORD_PROD=%s", "plainword"),
    ("SMTP_PASS=%s\nSMTP_PORT=587", "abcd efgh ijkl mnop"),
    ("AWS_SECRET_ACCESS_KEY=%s", "wJalr/K7MDENG+bPxRfiCY=="),
    ("SECRET_KEY_BASE=%s", "abc"),
    ("DATABASE_URL=postgres://user:%s@host/db", "p@ss"),
    ("REDIS_URL=redis://:%s@cache:6379", "plainword"),
    ('export STRIPE_KEY="%s"', "two words"),
    ("export HF_TOKEN='%s'", "abc"),
    ("PGPASSWORD=%s psql -h db", "plainword"),
    ("     3\tJWT_SECRET=%s\n     4\tDEBUG=1", "plainword"),
    ("  3→JWT_SECRET=%s\n", "plainword"),
    (".env:3:JWT_SECRET=%s", "plainword"),
    ("+JWT_SECRET=%s", "plainword"),
    (r"{\"output\": \"A=1\nDB_PASSWORD=%s\nB=2", "plainword"),
    (r"{\"password\": \"%s\", \"user", "plainword"),
    ('docker run -e "DB_PASSWORD=%s" app', "plainword"),
    ("ENV API_KEY %s", "plainword"),
    ("db:\n  password: %s\n  port: 5432", "plainword"),
    ("  POSTGRES_PASSWORD: %s # local", "my_secret"),
    ("  client_secret: |\n    %s\n  port: 1", "first\n    second"),
    ("- name: DB_PASSWORD\n  value: %s\n", "plainword"),
    ("aws_secret_access_key = %s\n", "wJalr/K7MDENG"),
    ("spring.datasource.password=%s", "plainword"),
    ("//registry.npmjs.org/:_authToken=%s", "npm_abc"),
    ("Server=db;Password=%s;Encrypt=true", "plainword"),
    ("<password>%s</password>", "plainword"),
    ('  2\t"apiKey": "%s",', "plainword"),
    ("{'client_secret': '%s', 'id': 1}", "plainword"),
    ('os.environ["API_KEY"] = "%s"', "plainword"),
    ('password: str = "%s"', "plainword"),
    ("api key: %s", "abcDEFghi"),
    ("My password: %s, thanks", "Hunter_two"),
    ("password=%s", "open.sesame"),
    ("DB_PASSWORD='%s'\nDB_USER='app'", "first\nsecond"),
    ("CHAT_WEBHOOK_URL=%s", "https://a.example/hooks/abc"),
    ("token: %s", GENERATED),
    ("mysql --password %s -h db", "plainword"),
    ("curl -u ana:%s https://a.example", "plainword"),
    ('curl -H "Authorization: Bearer %s" https://a.example', "plainword"),
    ("Authorization: Basic %s\nAccept: */*", "dXNlcjpwYXNz"),
    ("x-api-key: %s\n", "plainword"),
    ("Cookie: %s\n", "theme=dark; session=abc"),
    ("Send Bearer %s with it.", "abc123def456"),
    ("See https://a.example/v1?alt=sse&key=%s&n=1.", "abc"),
    ("https://a.example/f.png?X-Amz-Signature=%s", "abc"),
    ("git clone https://%s@a.example/r.git", GENERATED),
    ("key:\n%s\nrest", PEM),
]


@pytest.mark.parametrize(("template", "credential"), ASSIGNMENTS)
def test_only_the_credential_is_redacted(template, credential):
    expected = template % MARK
    assert hide_secrets(template % credential) == redact_credentials(template % credential) == expected
    assert hide_secrets(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "MAX_TOKENS=4096\nPASSWORD_MIN_LENGTH=8\nAPI_KEY_FILE=/run/key\nPWD=/home/ana\nUSE_AUTH=true",
        "API_KEY=\nDB_USER=app",
        'API_KEY=${API_KEY}\nGH_TOKEN="$TOKEN"\nDB_PASSWORD=<your password>\ntoken: ${{ secrets.TOKEN }}',
        'password = request.form["password"]\nself.password = password\nAPI_KEY = os.getenv("API_KEY")',
        "connect(user=user, password=password, api_key=settings.key)",
        "def log_in(password: str, secret: Optional[bytes] = None):\n    if not password:\n        raise Error",
        "sorted(rows, key=lambda row: row.created_at)",
        'name = input("Password: ") or default("x")',
        ":param password: The user's password.",
        "ssh://git@a.example/r.git and http://localhost:3000/@ana",
        f"https://a.example/items?page_token={GENERATED}",
        "password:\n  type: string",
        "I have a season pass: Gold",
        "Bearer authentication is required.",
    ],
)
def test_settings_references_and_source_code_are_unchanged(text):
    assert hide_secrets(text) == text


CREDENTIAL = "zq-credential"
STRUCTURES = [
    {"type": "mcp", "server_url": f"https://a.example/{CREDENTIAL}/sse", "vendor_field": CREDENTIAL},
    {"mcp_servers": [{"type": "url", "name": "shop", "authorization_token": CREDENTIAL}]},
    {"retrieval": {"externalApi": {"authConfig": {"apiKeyConfig": {"apiKeyString": CREDENTIAL}}}}},
    {"domain_secrets": [{"domain": "a.example", "name": "K", "value": CREDENTIAL}]},
    {"headers": {"X-Custom": CREDENTIAL}},
    {"extra_headers": [{"name": "X-Custom", "value": CREDENTIAL}]},
    {"headers": [["X-Custom", CREDENTIAL]]},
    {"headers": [f"X-Custom: {CREDENTIAL}", "Accept: */*"]},
    {"headers": json.dumps({"X-Custom": CREDENTIAL})},
    {"env": [{"name": "DB_PASSWORD", "value": CREDENTIAL}]},
    f"export GOOGLE_CREDENTIALS='{json.dumps({'k': CREDENTIAL})}'",
    {"properties": {"password": CREDENTIAL}},
    {"content": f'A=1\nDB_PASSWORD="{CREDENTIAL}"\n'},
    {f"https://ana:{CREDENTIAL}@a.example": 1},
]
WRAPPERS = [
    lambda value: [value],
    lambda value: {"tools": {"add": value}},
    json.dumps,
    lambda value: f'Result {{"truncated": [1, … then\n{json.dumps([value], indent=1)}\nDone.',
]


@given(st.sampled_from(STRUCTURES), st.lists(st.sampled_from(WRAPPERS), max_size=6))
def test_a_credential_is_redacted_under_any_nesting(value, wrappers):
    for wrap in wrappers:
        value = wrap(value)
    redacted = redact_credentials(value)
    assert CREDENTIAL not in json.dumps(redacted) and CREDENTIAL in json.dumps(value)
    assert redact_credentials(redacted) == redacted


def test_json_arguments_stay_valid_and_keep_their_other_fields():
    arguments = {"user": "ana", "password": 7741, "note": 'my password is a"1', "headers": {"Accept": "*/*"}}
    expected = arguments | {"password": MARK, "note": f"my password is {MARK}"}
    assert json.loads(redact_credentials(json.dumps(arguments))) == expected


def test_schemas_counts_identifiers_and_signatures_are_unchanged():
    properties = {"password": {"type": "string"}, "headers": {"$ref": "#/h"}, "api_key": {"type": "STRING"}}
    value = {
        "parameters": {"type": "object", "properties": properties, "required": ["password", "headers"]},
        "max_tokens": 5,
        "usage": {"input_tokens": 9, "promptTokenCount": 9},
        "logprobs": [{"token": "Hello"}],
        "call_id": f"call_{GENERATED}",
        "next_page_token": GENERATED,
        "thoughtSignature": f"Cq-sk-{GENERATED}",
        "data": f"data:image/png;base64,{'A' * 1000}/AIza{GENERATED}",
        "table": {"headers": ["Name", "Age"]},
        "arguments": '{ "b":1.50,\n"a":"é" }',
    }
    assert redact_credentials(value) == value


def test_nesting_deeper_than_the_recursion_limit_is_redacted():
    value = {"password": CREDENTIAL}
    for _ in range(5000):
        value = {"a": [value]}
    node = redact_credentials(value)
    while "a" in node:
        (node,) = node["a"]
    assert node == {"password": MARK}
    assert CREDENTIAL not in redact_credentials('{"a":' * 200_000 + f'{{"password": "{CREDENTIAL}"}}')


@pytest.mark.parametrize(
    "unit",
    [
        "token=",
        'token="',
        "password is ",
        "key=1 ",
        '{"a":',
        '{"a"x',
        '["',
        "://a:",
        "?a=.",
        "\\",
        " ",
        "a",
        "1 ",
        PEM[:31],
    ],
)
def test_cpu_time_is_linear_in_the_length_of_repetitive_text(unit):
    def measure_cpu_seconds(char_count):
        text = "password: " + unit * (char_count // len(unit))
        start = time.thread_time()
        redact_credentials(text)
        return time.thread_time() - start

    # 16 times the input costs 16 times as much if linear, and 256 times if quadratic.
    assert measure_cpu_seconds(160_000) < 80 * max(measure_cpu_seconds(10_000), 0.002)
