"""A reverse proxy on loopback, which serves a server under a path."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def proxied(server, prefix):
    class Forward(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(prefix):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            path = "/" + self.path.removeprefix(prefix)
            reply = server.http.request(self.command, path, content=body, headers=dict(self.headers))
            self.send_response_only(reply.status_code)
            for header in reply.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.content)

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}{prefix}"
        finally:
            proxy.shutdown()
