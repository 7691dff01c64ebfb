"""A loopback stand-in for huggingface.co and its file host, with faults on request."""

import hashlib
import json
import threading
from collections import defaultdict
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

MODEL = "owner/model"


def git_digest(contents):
    return hashlib.sha1(b"blob %d\0" % len(contents) + contents).hexdigest()


def is_large(name):
    return name.endswith((".safetensors", ".bin", ".gguf"))


def digest(name, contents):
    return hashlib.sha256(contents).hexdigest() if is_large(name) else git_digest(contents)


@dataclass
class Request:
    path: str
    headers: dict
    on_file_host: bool


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=()):
        self.begin(status, len(body), headers)
        if self.command == "GET":
            self.wfile.write(body)

    def begin(self, status, length, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": length, **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def do_GET(self):
        self.server.hub.answer(self)

    do_HEAD = do_POST = do_GET


class Server(ThreadingHTTPServer):
    def __init__(self, hub, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.hub = hub
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        pass  # Clients hang up on purpose.


class MockHub:
    """Serves one model. Large files redirect to a second server, as they do on the real hub."""

    def __init__(self, tls=None, model=MODEL):
        self.model = model
        self.main = Server(self, tls)
        self.file_host = Server(self)
        self.redirects_files = tls is None
        self.commits = {}
        self.refs = {}
        self.requests = []
        self.page_size = 1000
        self.page_host = self.main
        self.gate = None  # The token that files need.
        self.edits = {}  # Listing fields to replace, by file name.
        # By file name, "revision" or "tree": functions that each take over one response.
        self.faults = defaultdict(list)

    def close(self):
        for server in (self.main, self.file_host):
            server.shutdown()
            server.server_close()

    def publish(self, files, ref="main"):
        commit = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[commit] = files
        self.refs[ref] = commit
        return commit

    def downloads(self):
        """The names of the files asked for, once for each request."""
        paths = [request.path for request in self.requests if not request.on_file_host]
        return [unquote(path.split("/", 5)[5]) for path in paths if "/resolve/" in path]

    def answer(self, handler):
        url = urlsplit(handler.path)
        on_file_host = handler.server is self.file_host
        self.requests.append(Request(url.path, dict(handler.headers), on_file_host))
        if "/owner/renamed/" in url.path:
            moved = handler.path.replace("owner/renamed", self.model)
            return handler.reply(307, headers={"Location": moved})
        _, found, rest = url.path.partition(f"/{self.model}/")
        if url.path == f"/api/models/{self.model}":
            found, rest = True, "revision/main"
        if not found:
            return handler.reply(401, b"{}", {"X-Error-Code": "RepoNotFound"})
        kind, revision, *name = map(unquote, rest.split("/", 2))
        commit = self.refs.get(revision, revision)
        if commit not in self.commits:
            return handler.reply(404, b"{}", {"X-Error-Code": "RevisionNotFound"})
        if kind == "resolve":
            return self.send_file(handler, commit, name[0])
        if self.faults[kind]:
            return self.faults[kind].pop(0)(handler, b"")
        if kind == "tree":
            return self.send_page(handler, commit, url)
        siblings = [{"rfilename": name} for name in self.commits[commit]]
        model = {"id": self.model, "sha": commit, "siblings": siblings}
        return handler.reply(200, json.dumps(model).encode())

    def is_shut_out(self, handler):
        return self.gate and handler.headers["Authorization"] != f"Bearer {self.gate}"

    def entry(self, handler, name, contents):
        entry = {"type": "file", "path": name, "size": len(contents), "oid": git_digest(contents)}
        if is_large(name):
            shown = "*" * 64 if self.is_shut_out(handler) else digest(name, contents)
            entry["lfs"] = {"oid": shown, "size": len(contents), "pointerSize": 134}
        return entry | self.edits.get(name, {})

    def send_page(self, handler, commit, url):
        entries = [self.entry(handler, *file) for file in self.commits[commit].items()]
        start = int(parse_qs(url.query).get("cursor", [0])[0])
        end = start + self.page_size
        link = f'<{self.page_host.url}{url.path}?cursor={end}>; rel="next"'
        headers = {"Link": link} if end < len(entries) else {}
        handler.reply(200, json.dumps(entries[start:end]).encode(), headers)

    def send_file(self, handler, commit, name):
        headers = {"X-Repo-Commit": commit}
        contents = self.commits[commit].get(name)
        if contents is None:
            return handler.reply(404, b"{}", headers | {"X-Error-Code": "EntryNotFound"})
        if handler.server is self.main and self.is_shut_out(handler):
            return handler.reply(403, b"{}", {"X-Error-Code": "GatedRepo"})
        etag = f'"{digest(name, contents)}"'
        if handler.server is self.main and is_large(name) and self.redirects_files:
            headers |= {"X-Linked-ETag": etag, "X-Linked-Size": len(contents)}
            location = self.file_host.url + urlsplit(handler.path).path
            return handler.reply(302, b"Found", headers | {"Location": location})
        fault = self.faults[name].pop(0) if self.faults[name] else None
        handler.file_headers = headers | {"ETag": etag}
        return (fault or send_rest)(handler, contents)


def begin_rest(handler, contents):
    """Sends the headers for the range that was asked for, and returns its bytes."""
    start = int(handler.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
    span = {"Content-Range": f"bytes {start}-{len(contents) - 1}/{len(contents)}"} if start else {}
    handler.begin(206 if start else 200, len(contents) - start, handler.file_headers | span)
    return contents[start:] if handler.command == "GET" else b""


def send_rest(handler, contents):
    handler.wfile.write(begin_rest(handler, contents))


def cut_after(count):
    def fault(handler, contents):
        handler.wfile.write(begin_rest(handler, contents)[:count])
        handler.close_connection = True

    return fault


def pause_after(count, reached, proceed):
    def fault(handler, contents):
        rest = begin_rest(handler, contents)
        handler.wfile.write(rest[:count])
        reached.set()
        proceed.wait(60)
        handler.wfile.write(rest[count:])

    return fault


def refuse(status):
    return lambda handler, _: handler.reply(status, b"no", {"Retry-After": 0})


def send(body):
    return lambda handler, _: handler.reply(200, body)


def ignore_range(handler, contents):
    handler.reply(200, contents)


def corrupt(handler, contents):
    send_rest(handler, contents[:-1] + bytes([contents[-1] ^ 1]))
