"""A model hub on this machine, which answers as Hugging Face does."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from huggingface_hub import constants

TOKEN = "hf_granted"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Answers)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.revisions, self.gated, self.requests = {}, set(), []

    def publish(self, repository, files):
        """Make these files a repository's main branch, and return their commit."""
        commit = hashlib.sha1(b"".join(files.values())).hexdigest()
        self.revisions.setdefault(repository, {}).update(
            dict.fromkeys(("main", commit), (commit, files))
        )
        return commit


class Answers(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.command, self.path))
        repository, _, rest = self.path[1:].partition("/resolve/")
        revision, _, name = rest.partition("/")
        token = self.headers.get("Authorization")
        if repository in self.server.gated and token != f"Bearer {TOKEN}":
            return self.answer(403 if token else 401, {"X-Error-Code": "GatedRepo"})
        if repository not in self.server.revisions:
            return self.answer(404, {"X-Error-Code": "RepoNotFound"})
        commit, files = self.server.revisions[repository][revision]
        if name not in files:
            return self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        tag = hashlib.sha1(files[name]).hexdigest()
        return self.answer(200, {"X-Repo-Commit": commit, "ETag": f'"{tag}"'}, files[name])

    def do_HEAD(self):
        self.do_GET()

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def local_hub(monkeypatch):
    """Send every download to a new hub, from a user with no cache and no token."""
    with Hub() as hub:
        settings = {
            "ENDPOINT": hub.address,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(Path("hub").absolute()),
            "HF_TOKEN_PATH": str(Path("token").absolute()),
            "HF_HUB_OFFLINE": False,
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.delenv("HF_TOKEN", raising=False)
        monkeypatch.setenv("TORCH_HOME", str(Path("torch").absolute()))
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        yield hub
        hub.shutdown()
