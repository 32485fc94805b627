"""A WSGI app that reports what it was asked. It also runs by itself, on PORT."""

import json
import os
import signal
import sys
from pathlib import Path
from wsgiref.simple_server import make_server
from wsgiref.types import StartResponse, WSGIEnvironment


def app(environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
    """Redirect from /login, and describe any other request."""
    if environ["PATH_INFO"] == "/login":
        cookies = ["user=ann; Path=/", "__Host-token=1; Path=/; Secure"]
        headers = [("Set-Cookie", cookie) for cookie in cookies]
        start_response("303 See Other", [("Location", "/home"), *headers])
        return []
    body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
    report = {
        "path": environ["PATH_INFO"],
        "client": environ["HTTP_X_FORWARDED_FOR"],
        "body": body.decode(),
        "pid": os.getpid(),
        "greeting": os.environ.get("GREETING"),
    }
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(report).encode()]


def stop(*_: object) -> None:
    """Say goodbye, which a program that was killed could not."""
    os.write(sys.stdout.fileno(), b"stopping in good order\n")
    os._exit(0)


if __name__ == "__main__":
    if Path(os.environ.get("BROKEN_IF", "/no/such/file")).exists():
        sys.exit("broken on purpose")
    if signal.getsignal(signal.SIGTERM) != signal.SIG_IGN:
        signal.signal(signal.SIGTERM, stop)
    make_server("127.0.0.1", int(os.environ["PORT"]), app).serve_forever()
