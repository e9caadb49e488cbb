"""A stand-in for the Hugging Face hub on loopback: it serves `root/owner/name/...`."""

import contextlib
import hashlib
import http.server
import os
import threading
from urllib.parse import unquote


class Hub(http.server.ThreadingHTTPServer):
    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = root
        self.commit = "a" * 40
        self.requests = []
        self.downloads = []
        self.refusal = 429
        self.rate_limited = 0  # requests still to refuse

    def environment(self, home):
        """Variables for a process that must use this hub, with `home` as its cache."""
        kept = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        return kept | {
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "HF_HOME": str(home),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": "127.0.0.1",
        }


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.server.rate_limited:
            self.server.rate_limited -= 1
            return self._answer(self.server.refusal, {})
        repository, _, rest = unquote(self.path).lstrip("/").partition("/resolve/")
        revision, _, filename = rest.partition("/")
        self.server.requests.append(filename)
        folder = self.server.root / repository
        if not folder.is_dir():
            return self._answer(401, {"X-Error-Code": "RepoNotFound"})
        if revision != "main":
            return self._answer(404, {"X-Error-Code": "RevisionNotFound"})
        if not (folder / filename).is_file():
            return self._answer(404, {"X-Error-Code": "EntryNotFound"})
        body = (folder / filename).read_bytes()
        if self.command == "GET":
            self.server.downloads.append(filename)
        return self._answer(200, {"ETag": hashlib.sha256(body).hexdigest()}, body)

    do_HEAD = do_GET

    def _answer(self, status, headers, body=b""):
        self.send_response(status)
        for key, value in {
            "X-Repo-Commit": self.server.commit,
            "Content-Length": len(body),
            **headers,
        }.items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *args):
        pass


@contextlib.contextmanager
def serve_hub(root):
    with Hub(root) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
