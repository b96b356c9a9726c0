"""`aotgemm init` on a mock of the hub, through the real client."""

import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from model_folders import (
    CONFIG_ALONE,
    FOLDERS,
    FP16,
    MODEL,
    Q4_K,
    WITH_CONFIG,
    gguf_model,
    outcome,
    write_folder,
)
from support import ROOT

REVISIONS = {"main": {"model.safetensors": MODEL}, "v2": {"a.gguf": gguf_model()}}
REVISIONS["refs/pr/7"] = REVISIONS["v2"]
REFUSALS = {"gated": (403, "GatedRepo"), "forbidden": (403, None)}
NAMES = {
    "me/versions": FP16,
    "me/versions@v2": Q4_K,
    "me/versions@refs/pr/7": Q4_K,
    "me/versions@v2/a.gguf": Q4_K,
    "me/versions@refs/pr/7/a.gguf": Q4_K,
    "hf://me/versions@v2/a.gguf": Q4_K,
    "me/versions@v3": "error: me/versions has no branch, tag or commit 'v3'",
    "me/versions@v3/a.gguf": "error: me/versions has no branch, tag or commit 'v3'",
    "me/versions/a.gguf": "error: me/versions/a.gguf: there is no such file",
    "me/versions/config.json": "bf16 qkv gate_up head$",
    "me/two-versions/b.safetensors": FP16,
    "me/two-ggufs/b.gguf": "q8_0 qkv gate_up head$",
    "me/gguf-shards/a-00002-of-00003.gguf": Q4_K,
    "me/shards-from-0/model-00000-of-00002.safetensors": FP16,
    "me/mirrored": FP16,
    "me/locked-weights": CONFIG_ALONE.format("denies access"),
    "me/gated": "error: me/gated is gated: ask for access",
    "me/gated/a.gguf": "error: me/gated is gated: ask for access",
    "me/forbidden": r"error: the hub denies access to me/forbidden \(HTTP 403\)",
    "me/forbidden/a.gguf": "error: the hub denies access to me/forbidden",
    "me/absent": "error: 'me/absent' is no file, no folder and no model on Hugging Face",
    "me/absent/a.gguf": "error: 'me/absent/a.gguf' is no file, no folder and no model",
}
NAMES |= {f"me/{name}": expected for name, (_, expected) in FOLDERS.items()}

# The client reads its address once, on import. So one fresh process asks for all the names.
CLIENT = """
import json, sys, warnings
from aotgemm.errors import AotgemmError, AotgemmWarning
from aotgemm.init.spec import initial_spec

results = {}
for name in sys.argv[1:]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            results[name] = {"spec": initial_spec(name, 1, [90], "t")}
        except AotgemmError as error:
            results[name] = {"spec": None, "error": str(error)}
    ours = [str(warning.message) for warning in caught if warning.category is AotgemmWarning]
    results[name]["warnings"] = ours
print(json.dumps(results))
"""


class Hub(BaseHTTPRequestHandler):
    """Serves `server.folders`, which has a folder for each model's name and revision."""

    def answer(self):
        path = urlsplit(self.path).path.removeprefix("/api/models")
        _, _, name, action, revision, file = [*path.split("/", 5), "", "", ""][:6]
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        revision = unquote(revision) or "main"
        folder = self.server.folders.get((name, revision))
        if name in REFUSALS:
            self.refuse(*REFUSALS[name])
        elif (name, "main") not in self.server.folders:
            self.refuse(401, "RepoNotFound")
        elif not folder:
            self.refuse(404, "RevisionNotFound")
        elif name == "mirrored" and not (action == "resolve" and (folder / file).is_file()):
            self.refuse(404, None)  # a mirror may list nothing, and give no reasons
        elif action == "resolve":
            self.send_file(folder, unquote(file), locked=name == "locked-weights")
        elif action == "tree":
            self.send_entries(folder, (folder / unquote(file)).rglob("*"))
        elif action == "paths-info":
            self.send_entries(folder, [folder / entry for entry in parse_qs(form)["paths"]])
        else:
            self.send(200, json.dumps({"id": f"me/{name}", "sha": digest(folder)}).encode())

    do_GET = do_HEAD = do_POST = answer

    def send_entries(self, folder, paths):
        entries = [
            {"type": "file", "path": str(path.relative_to(folder)), "oid": digest(path)}
            | {"size": path.stat().st_size}
            for path in paths
            if path.is_file()
        ]
        self.send(200, json.dumps(entries).encode())

    def send_file(self, folder, name, locked):
        path = folder / name
        headers = {"X-Repo-Commit": digest(folder), "ETag": f'"{digest(path)}"'}
        if not path.is_file():
            self.send(404, b"", headers | {"X-Error-Code": "EntryNotFound"})
        elif locked and path.suffix != ".json":
            self.refuse(403, None)
        elif match := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            self.send(206, path.read_bytes()[int(match[1]) : int(match[2]) + 1], headers)
        else:
            if self.command == "GET" and path.suffix != ".json":
                self.server.whole_downloads.append(path)
            self.send(200, path.read_bytes(), headers)

    def refuse(self, status, code):
        self.send(status, b"", {"X-Error-Code": code} if code else {})

    def send(self, status, body, headers=None):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def digest(path):
    return hashlib.sha1(bytes(path)).hexdigest()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    models = {(name, "main"): files for name, (files, _) in FOLDERS.items()}
    models |= {("versions", revision): WITH_CONFIG | REVISIONS[revision] for revision in REVISIONS}
    models["mirrored", "main"] = models["usual", "main"]
    models["locked-weights", "main"] = models["indexed", "main"]
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folders = {
            key: write_folder(tmp_path_factory.mktemp("model"), files)
            for key, files in models.items()
        }
        server.whole_downloads = []
        server.home = tmp_path_factory.mktemp("home")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def ask(server, names, **variables):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    environment |= {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": str(server.home),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "NO_PROXY": "127.0.0.1",
        "PYTHONPATH": str(ROOT),
    }
    command = [sys.executable, "-c", CLIENT, *names]
    output = subprocess.check_output(command, cwd=server.home, env=environment | variables)
    return {name: outcome(**result) for name, result in json.loads(output).items()}


@pytest.fixture(scope="module")
def outcomes(server):
    return ask(server, NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_a_name_on_the_hub(outcomes, name):
    assert re.match(NAMES[name], outcomes[name])


def test_no_weights_are_downloaded_whole(server, outcomes):
    assert server.whole_downloads == []


def test_offline_a_cached_config_serves(server, outcomes):
    offline = ask(server, ["me/usual", "me/uncached"], HF_HUB_OFFLINE="1")
    assert re.match(CONFIG_ALONE.format("cannot fetch me/usual"), offline["me/usual"])
    assert offline["me/uncached"].startswith("error: cannot fetch me/uncached")
