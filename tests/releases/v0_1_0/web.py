"""Plain HTTP, with no client of ours between the test and the server."""

import http.client
import json
from contextlib import closing
from urllib.parse import urlsplit


def request(url, path, body=None, headers=None):
    """The status and body of a GET, or with a body, of a POST."""
    with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        reply = connection.getresponse()
        return reply.status, reply.read()


def request_json(url, path, body=None):
    status, content = request(url, path, body)
    return {"status": status, "body": json.loads(content)}
