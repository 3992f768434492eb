"""A `command` agent that runs its prompt as Python, with these helpers for its endpoint."""

import json
import os
import sys
from http.client import HTTPConnection, HTTPResponse
from urllib.parse import urlsplit

URL = urlsplit(os.environ["PARALLEL_BASE_URL"])
TOKEN = os.environ["MODEL_KEY"]


def post(path: str = "/v1/chat/completions", text: str = "hi", token: str = TOKEN) -> HTTPResponse:
    connection = HTTPConnection(URL.netloc)
    body = json.dumps({"model": "mock-model", "messages": [{"role": "user", "content": text}]})
    connection.request("POST", path, body, {"Authorization": f"Bearer {token}"} if token else {})
    return connection.getresponse()


def show(data: bytes) -> None:
    """Prints backwards, so that only the relay's masking can hide a key, and not the worker's."""
    print(data.decode()[::-1])


exec(sys.stdin.read())
