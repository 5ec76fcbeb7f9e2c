"""A model that follows a script, in the three protocols that the agents speak."""

import json
import threading
import uuid
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Call:
    """One tool call. Its input is text if the tool takes no JSON."""

    name: str
    input: dict | str
    namespace: str | None = None
    tokens: int = 10
    id: str = field(default_factory=lambda: "call_" + uuid.uuid4().hex[:12])

    def reporting(self, tokens):
        """Sets the size that the model reports for the conversation."""
        self.tokens = tokens
        return self


class Server(ThreadingHTTPServer):
    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def body(self):
        return self.rfile.read(int(self.headers.get("content-length", 0)))

    def send(self, text, kind="application/json"):
        try:
            self.send_response(200)
            self.send_header("content-type", kind)
            self.send_header("content-length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())
        except ConnectionError:
            pass  # The test has killed the client.


class Model(Server):
    """Answers each request that offers tools with the next step: a text, a call or several calls.

    A step may be a function that returns one of those. Other requests, as for a title, get a text.
    """

    def __init__(self):
        super().__init__(ModelHandler)
        self.steps = deque()
        self.requests = []
        self.errors = []

    def next(self, request):
        if not request.get("tools"):
            return "A summary."
        self.requests.append(request)
        step = self.steps.popleft() if self.steps else "Done."
        try:
            step = step() if callable(step) else step
        except Exception as error:
            self.errors.append(error)
            step = "The script has failed."
        return [step] if isinstance(step, Call) else step

    def conversation(self):
        """All that the model was last shown, apart from the agent's tools."""
        return json.dumps({**self.requests[-1], "tools": None})


class ModelHandler(Handler):
    def do_POST(self):
        request = json.loads(self.body())
        if "count_tokens" in self.path or "countTokens" in self.path:
            return self.send('{"input_tokens": 10, "totalTokens": 10}')
        step = self.server.next(request)
        text, calls = (step, []) if isinstance(step, str) else (None, step)
        tokens = max((call.tokens for call in calls), default=10)
        if ":generateContent" in self.path:
            return self.send(json.dumps(next(gemini(text, calls, tokens))))
        protocol = anthropic if "/messages" in self.path else openai
        protocol = gemini if "GenerateContent" in self.path else protocol
        stream = ""
        for event in protocol(text, calls, tokens):
            stream += f"event: {event['type']}\n" if "type" in event else ""
            stream += f"data: {json.dumps(event)}\n\n"
        self.send(stream, "text/event-stream")


def anthropic(text, calls, tokens):
    usage = {"input_tokens": tokens, "output_tokens": 1}
    message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant"}
    message |= {"model": "scripted", "content": [], "usage": usage}
    yield {"type": "message_start", "message": message}
    blocks = [
        (
            {"type": "tool_use", "id": call.id, "name": call.name, "input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(call.input)},
        )
        for call in calls
    ] or [({"type": "text", "text": ""}, {"type": "text_delta", "text": text})]
    for index, (block, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    reason = "tool_use" if calls else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}


def openai(text, calls, tokens):
    yield {"type": "response.created", "response": {"id": "response"}}
    for call in calls:
        item = {"call_id": call.id, "name": call.name, "namespace": call.namespace}
        if isinstance(call.input, str):
            item |= {"type": "custom_tool_call", "input": call.input}
        else:
            item |= {"type": "function_call", "arguments": json.dumps(call.input)}
        yield {"type": "response.output_item.done", "item": item}
    if text:
        content = [{"type": "output_text", "text": text}]
        item = {"type": "message", "role": "assistant", "content": content}
        yield {"type": "response.output_item.done", "item": item}
    usage = {"input_tokens": tokens, "output_tokens": 1, "total_tokens": tokens + 1}
    yield {"type": "response.completed", "response": {"id": "response", "usage": usage}}


def gemini(text, calls, tokens):
    parts = [{"functionCall": {"name": call.name, "args": call.input}} for call in calls]
    content = {"role": "model", "parts": parts or [{"text": text}]}
    yield {
        "candidates": [{"content": content, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": tokens, "totalTokenCount": tokens + 1},
    }
