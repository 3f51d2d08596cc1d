"""What Chroma may read from its environment, and a server that is slow or requires a token."""

import socket
import subprocess
import sys

import pytest
from pydantic import SecretStr

from ragcore.errors import StoreError
from ragcore.knowledge.indexing.chroma import Chroma
from tests.servers import Failure, OpenAIServer

SCRIPT = """
from pathlib import Path
import numpy as np
from ragcore.knowledge.indexing.chroma import Chroma
chroma = Chroma(folder=Path("index").absolute(), url=None, name="notes")
chroma.add([1], np.ones((1, 4), np.float32))
print(chroma.count())
"""


def test_the_working_directorys_env_file_is_not_read(tmp_path):
    (tmp_path / ".env").write_text("CHROMA_SERVER_HTTP_PORT=x\n", encoding="utf-16")
    process = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert process.stdout == "1\n", process.stderr


def test_an_unresponsive_server_times_out_and_its_index_is_not_blamed(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive:
        url = f"http://127.0.0.1:{unresponsive.getsockname()[1]}"
        with pytest.raises(StoreError, match="RAGCORE_CHROMA_TIMEOUT_SECONDS") as caught:
            Chroma(folder=tmp_path, url=url, name="notes", timeout_seconds=0.2).count()
    assert type(caught.value) is StoreError


def test_the_token_is_sent_and_its_refusal_is_explained(tmp_path):
    with OpenAIServer(Failure(401, "Bad s3cret")) as server, pytest.raises(StoreError, match="CHROMA_TOKEN") as caught:
        Chroma(folder=tmp_path, url=server.url, name="notes", token=SecretStr("s3cret")).count()
    headers = server.requests[0].headers
    assert (headers["x-chroma-token"], headers["authorization"]) == ("s3cret", "Bearer s3cret")
    assert type(caught.value) is StoreError
    assert "s3cret" not in str(caught.value)
