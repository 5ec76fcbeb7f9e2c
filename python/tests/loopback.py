"""A bank on the loopback interface that counts its payments, and can refuse connections."""

import json
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Bank(ThreadingHTTPServer):
    """Its port refuses connections until `open`. `script` says how the next requests end."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Teller, bind_and_activate=False)
        self.socket.bind(self.server_address)
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}"
        self.payments, self.script = [], []
        self._thread = None

    def open(self, *script):
        self.script += script
        if self._thread is None:
            self.server_activate()
            self._thread = threading.Thread(target=self.serve_forever, args=[0.01])
            self._thread.start()

    def __exit__(self, *_):
        if self._thread:
            self.shutdown()
        self.server_close()


class _Teller(BaseHTTPRequestHandler):
    def do_POST(self):
        """A status refuses. The other endings pay first: `lose`, `vanish`, or a URL to go to."""
        bank, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        ending = bank.script.pop(0) if bank.script else "pay"
        if isinstance(ending, int):
            return self._reply(ending)
        bank.payments.append(body)
        if ending == "pay":
            return self._reply(200)
        if ending.startswith("http"):
            return self._reply(303, Location=ending)
        if ending == "vanish":
            bank.shutdown()
            bank.socket.close()
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.rfile.close()
        self.connection.close()

    do_GET = do_PUT = do_POST

    def _reply(self, status, **headers):
        body = json.dumps({"receipt": len(self.server.payments)}).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
