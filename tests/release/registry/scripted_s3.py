"""A server on loopback that answers as S3 does, or as the stores that differ from it do."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


class Bucket(BaseHTTPRequestHandler):
    """As much of S3 as a store of releases uses. The server's attributes script its refusals."""

    protocol_version = "HTTP/1.1"  # boto3 waits for a "100 Continue".

    def answer(self):
        server, url = self.server, urlsplit(self.path)
        key = unquote(url.path).removeprefix("/models").lstrip("/")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        operation = f"{self.command.title()}Object" if key else "ListObjectsV2"
        stored = server.objects.get(key)
        etag = None if stored is None else f'"{hashlib.sha256(stored).hexdigest()}"'
        if operation in server.denied:
            return self.refuse(403, "AccessDenied")
        if not key:
            return self.reply(200, self.listing(parse_qs(url.query)["prefix"][0]))
        if operation == "GetObject":
            return self.reply(200, stored, etag) if etag else self.refuse(404, "NoSuchKey")
        if server.throttles(key):
            return self.refuse(429, "TooManyRequests")
        if operation == "DeleteObject":
            server.objects.pop(key, None)
            return self.reply(204)
        stale = self.headers.get("If-Match", etag) != etag
        if server.honours_conditions and (stale or (etag and "If-None-Match" in self.headers)):
            return self.refuse(412, "PreconditionFailed")
        server.objects[key] = body
        return self.reply(200)

    do_GET = do_PUT = do_DELETE = answer

    def listing(self, prefix):
        entries = (
            f"<Contents><Key>{key}</Key><Size>{len(content)}</Size>"
            "<LastModified>2025-01-01T00:00:00Z</LastModified></Contents>"
            for key, content in self.server.objects.items()
            if key.startswith(prefix)
        )
        return f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode()

    def refuse(self, status, code):
        self.reply(status, f"<Error><Code>{code}</Code></Error>".encode())

    def reply(self, status, body=b"", etag='"new"'):
        self.send_response(status)
        self.send_header("ETag", etag)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def serving():
    """Serve the bucket `models`."""
    with HTTPServer(("127.0.0.1", 0), Bucket) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.objects, server.denied = {}, set()
        server.honours_conditions, server.throttles = True, lambda _: False
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
