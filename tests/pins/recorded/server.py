"""A scripted OpenAI-compatible server on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


def completion(content, finish="stop", tokens=20, **message):
    return {
        "choices": [{"message": {"content": content, **message}, "finish_reason": finish}],
        "usage": {"prompt_tokens": 10, "completion_tokens": tokens},
    }


@contextmanager
def serving(script):
    """`script` maps a request's body to a completion.

    Yields the `runtime` settings that reach the server, and the list of the bodies that it
    receives. That list is sorted when the server stops, since requests arrive in any order.
    """
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            received.append(body)
            reply = json.dumps(script(body)).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        try:
            yield {"endpoint": {"url": url, "retries": 0, "concurrency": 2}}, received
        finally:
            server.shutdown()
    received.sort(key=lambda body: json.dumps(body, sort_keys=True))
