"""A loopback server with OpenAI's API, which streams whatever a test gives it."""

import json
import threading

from mock_hub import Server


def event(data):
    return f"data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


def delta(finish=None, **fields):
    return event({"choices": [{"delta": fields, "finish_reason": finish}]})


END = delta("stop") + b"data: [DONE]\n\n"
HOLD = object()  # In a stream: send no more until the client hangs up.


class MockOpenAI:
    """`streams` has a list of pieces for each coming request, and `bodies` what was asked."""

    def __init__(self):
        self.server = Server(self)
        self.url = self.server.url
        self.routes = {"/v1/models": {"data": [{"id": "mock"}]}}
        self.streams = []
        self.bodies = []
        self.hung_up = threading.Event()

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    @property
    def messages(self):
        return [(message["role"], message["content"]) for message in self.bodies[-1]["messages"]]

    def refuses(self, body):
        return False

    def stream_for(self, body):
        return self.streams.pop(0) if self.streams else [delta(content="OK."), END]

    def answer(self, handler):
        if handler.command == "GET":
            found = self.routes.get(handler.path)
            return handler.reply(200 if found else 404, json.dumps(found).encode())
        self.bodies.append(json.loads(handler.rfile.read(int(handler.headers["Content-Length"]))))
        if self.refuses(self.bodies[-1]):
            return handler.reply(400)
        handler.close_connection = True
        handler.send_response(200)
        handler.end_headers()
        for piece in self.stream_for(self.bodies[-1]):
            if piece is HOLD:
                handler.rfile.read()
                self.hung_up.set()
            else:
                handler.wfile.write(piece)
