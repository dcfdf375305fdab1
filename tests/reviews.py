"""Running `noctule review` as a real process, and asking it for things as its page does."""

import json
import subprocess
import sys
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener


@contextmanager
def reviewing(folder):
    """Yield the process, with its `address`. It is killed, never asked to stop."""
    arguments = [sys.executable, "-m", "noctule", "review", str(folder), "--no-browser"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.address = process.stdout.readline().strip()
            yield process
        finally:
            process.kill()


def ask(address, body=None, **headers):
    """Return the status and the content of an answer."""
    request = Request(address, body and json.dumps(body).encode(), headers)
    try:
        with build_opener(ProxyHandler({})).open(request) as answer:
            return answer.status, answer.read()
    except HTTPError as error:
        return error.code, error.read()
