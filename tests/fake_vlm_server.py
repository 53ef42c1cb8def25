"""An OpenAI-compatible server on loopback that looks at pictures of one colour, and fails on demand."""

import base64
import io
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from PIL import Image

SCENES = {"red": "desert", "green": "forest", "blue": "water"}
HANG = object()


def completion(text, finish_reason="stop", refusal=None):
    message = {"role": "assistant", "content": text, "refusal": refusal}
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    return 200, {}, {"id": "1", "object": "chat.completion", "created": 0, "model": "m", "choices": [choice]}


def failure(status, message="it failed", retry_after="0.001", **headers):
    return status, {"Retry-After": retry_after, **headers}, {"error": {"message": message}}


def question_of(body):
    return body["messages"][0]["content"][1]["text"]


def image_of(body):
    prefix, _, data = body["messages"][0]["content"][0]["image_url"]["url"].partition(",")
    assert prefix == "data:image/jpeg;base64"
    return Image.open(io.BytesIO(base64.b64decode(data)))


class FakeServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.bodies, self.headers = [], []
        self.obeys_schema, self.loaded = True, "m"
        self.intercept = lambda body: None  # a response here replaces the honest one
        self.closing = threading.Event()

    def honest(self, body):
        question, pixel = question_of(body), image_of(body).getpixel((0, 0))
        colour = list(SCENES)[pixel.index(max(pixel))]
        if "What colour" in question:
            items = [colour]
        elif "yes or no" in question:
            items = ["yes" if f"there {SCENES[colour]} " in question else "no"]
        elif "Which of them" in question:
            items = [*SCENES.values(), "never seen"]
        elif "Describe" in question or "visible parts" in question:
            items = ["beak", "wings"]
        else:
            items = [SCENES[colour], "Beaks", "tail", "bird"]
        structured = self.obeys_schema and "response_format" in body
        return completion(json.dumps({"items": items}) if structured else ", ".join(items).capitalize() + ".")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.headers.append({name.lower(): value for name, value in self.headers.items()})
        self.respond(200, {}, {"data": [{"id": self.server.loaded, "created": len(self.server.bodies)}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        self.server.headers.append({name.lower(): value for name, value in self.headers.items()})
        response = self.server.intercept(body) or self.server.honest(body)
        if response is HANG:
            self.server.closing.wait()
            return
        self.respond(*(response if self.path == "/v1/chat/completions" else failure(404)))

    def respond(self, status, headers, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving():
    with FakeServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
