"""A payment provider on loopback, which keeps idempotency keys as Stripe does and counts effects.

Each write meets the next fault in `faults`:

| Fault | The provider |
|---|---|
| `None` | Acts, or replays what it has stored under the key |
| 400, 402, 404, 500 | Stores that answer under the key, in place of acting |
| Any other status | Answers so before it looks at the key |
| `"lose_request"` | Hangs up before it looks at the key |
| `"lose_reply"`, `"lose_decline"` | Acts or stores a 402, and hangs up |
| `"cut_body"` | Acts, and hangs up in the middle of its answer |
| `"stall"` | Never answers. It acts late, after turning one resend away with 409 |
| `(status, url)` | Redirects. It acts first, unless the status is 307 |
| A function | Acts, calls the function, and hangs up |
"""

import contextlib
import json
import socket
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler

STORED = (400, 402, 404, 500)


class Provider:
    def __init__(
        self, key_of=lambda headers, body: headers["Idempotency-Key"], tls=None, compares=True
    ):
        self.key_of, self.tls, self.compares = key_of, tls, compares
        self.faults = deque()
        self.effects = []
        """The body of each write that applied."""
        self.keys = []
        """The key of each write that arrived."""
        self.stored, self.stalled = {}, {}
        self.lock, self.has_stalled = threading.Lock(), threading.Semaphore(0)
        self.port = 0
        self.open()
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.port}"

    def open(self):
        self.listener = socket.create_server(("127.0.0.1", self.port))
        self.port = self.listener.getsockname()[1]
        self.thread = threading.Thread(target=self._accept, daemon=True)
        self.is_open = True
        self.thread.start()

    def close(self):
        """Connections are then refused."""
        if self.is_open:
            self.is_open = False
            socket.create_connection(("127.0.0.1", self.port)).close()
            self.thread.join()
            self.listener.close()

    def _accept(self):
        while (connection := self.listener.accept()[0]) and self.is_open:
            threading.Thread(target=self._serve, args=(connection,), daemon=True).start()
        connection.close()

    def _serve(self, connection):
        with contextlib.suppress(OSError):
            if self.tls:
                connection = self.tls.wrap_socket(connection, server_side=True)
            with connection:
                _Handler(connection, ("127.0.0.1", 0), self)

    def act(self, key, body, status=200):
        """Returns the status, the answer, and whether it is a replay."""
        if key in self.stalled:
            self.finish_stalled()
            return 409, _error("idempotency_error"), False
        if key in self.stored:
            first, status, answer = self.stored[key]
            is_same = first == body or not self.compares
            return (status, answer, True) if is_same else (400, _error("idempotency_error"), False)
        if status == 200:
            self.effects.append(body)
            answer = {"id": f"re_{len(self.effects)}", "object": "refund"}
        else:
            answer = _error("card_error" if status == 402 else "api_error")
        if key is not None:
            self.stored[key] = body, status, answer
        return status, answer, False

    def finish_stalled(self):
        while self.stalled:
            self.act(*self.stalled.popitem())


def _error(kind):
    return {"error": {"type": kind, "message": kind.replace("_", " ")}}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(404 if "missing" in self.path else 200, {})

    def do_POST(self):
        provider, body = self.server, self.read_body()
        key = provider.key_of(self.headers, body)
        with provider.lock:
            provider.keys.append(key)
            fault = provider.faults.popleft() if provider.faults else None
            if fault == "stall":
                if key not in provider.stored:
                    provider.stalled[key] = body
                provider.has_stalled.release()
            elif fault == "lose_request":
                return
            elif isinstance(fault, int) and fault not in STORED:
                result = fault, _error("api_error"), False
            elif not (isinstance(fault, tuple) and fault[0] == 307):
                status = 402 if fault == "lose_decline" else fault if fault in STORED else 200
                result = provider.act(key, body, status)
        if fault == "stall":
            self.rfile.read()
        elif callable(fault):
            fault()
        elif isinstance(fault, tuple):
            self.answer(fault[0], {}, Location=fault[1])
        elif fault not in ("lose_reply", "lose_decline"):
            status, answer, is_replay = result
            headers = {"Idempotent-Replayed": "true"} if is_replay else {}
            self.answer(status, answer, is_cut=fault == "cut_body", **headers)

    do_PUT = do_DELETE = do_POST

    def read_body(self):
        if "Content-Length" in self.headers or "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body.decode()

    def answer(self, status, answer, is_cut=False, **headers):
        body = json.dumps(answer).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[:5] if is_cut else body)

    def log_message(self, *_):
        pass
