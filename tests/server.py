"""A scripted model server on loopback that implements a minimal subset of each provider's API."""

import gzip
import itertools
import json
import struct
import threading
import time
import zlib
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}


@dataclass
class RawResponse:
    """An HTTP response whose `body` is JSON data, bytes, or a list of chunks that are sent separately."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay_seconds: float = 0


def build_completion(content, finish="stop", usage=USAGE, model="test-model", **message):
    choice = {
        "index": 0,
        "finish_reason": finish,
        "message": {"role": "assistant", "content": content, **message},
    }
    return RawResponse(
        {"id": "c", "object": "chat.completion", "model": model, "choices": [choice], "usage": usage}
    )


def build_error(status, message, **headers):
    return RawResponse({"error": {"message": message}}, status, headers)


def encode_chat_event(delta=None, finish=None, **extra_fields):
    choices = [{"index": 0, "delta": delta or {}, "finish_reason": finish}]
    return f"data: {json.dumps({'model': 'test-model', 'choices': choices, **extra_fields})}\n\n".encode()


def build_chat_stream(deltas, finish="stop", delay_seconds=0):
    chunks = [encode_chat_event({"content": delta}) for delta in deltas]
    final_chunks = [encode_chat_event(finish=finish, usage=USAGE), b"data: [DONE]\n\n"] if finish else []
    return RawResponse(
        chunks + final_chunks, headers={"content-type": "text/event-stream"}, delay_seconds=delay_seconds
    )


def build_anthropic_message(text, stop_reason="end_turn"):
    content = [{"type": "text", "text": text}] if isinstance(text, str) else text
    usage = {"input_tokens": 10, "output_tokens": 5}
    return RawResponse(
        {
            "type": "message",
            "role": "assistant",
            "model": "m",
            "content": content,
            "stop_reason": stop_reason,
            "usage": usage,
        }
    )


def build_responses_response(text, **overrides):
    part = {"type": "output_text", "text": text, "annotations": []} if isinstance(text, str) else text
    output = [
        {"type": "reasoning", "summary": []},
        {"type": "message", "role": "assistant", "content": [part]},
    ]
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    return RawResponse(
        {"object": "response", "model": "m", "status": "completed", "output": output, "usage": usage}
        | overrides
    )


def build_gemini_response(text, finish="STOP"):
    parts = [{"text": text}] if isinstance(text, str) else text
    candidate = {"content": {"role": "model", "parts": parts}, **({"finishReason": finish} if finish else {})}
    usage = {
        "promptTokenCount": 10,
        "candidatesTokenCount": 3,
        "thoughtsTokenCount": 2,
        "totalTokenCount": 15,
    }
    return RawResponse({"candidates": [candidate], "usageMetadata": usage, "modelVersion": "m"})


def build_text_stream(path, deltas, is_finished=True, delay_seconds=0):
    """Return a response that streams `deltas` as events of the API at `path`."""
    if path.endswith("/messages"):
        start = build_anthropic_message([], None).body | {"usage": {"input_tokens": 10, "output_tokens": 1}}
        payloads = [
            {"type": "message_start", "message": start},
            {
                "type": "content_block_start",
                "index": 0,
                "content_block": {"type": "thinking", "thinking": ""},
            },
            {
                "type": "content_block_delta",
                "index": 0,
                "delta": {"type": "thinking_delta", "thinking": "Hm."},
            },
            {"type": "content_block_start", "index": 1, "content_block": {"type": "text", "text": ""}},
            *(
                {"type": "content_block_delta", "index": 1, "delta": {"type": "text_delta", "text": p}}
                for p in deltas
            ),
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 5}},
        ]
    elif path.endswith("/responses"):
        payloads = [
            {
                "type": "response.output_item.added",
                "output_index": 0,
                "item": {"type": "message", "phase": "commentary"},
            },
            {"type": "response.output_text.delta", "output_index": 0, "delta": "Hm."},
            *({"type": "response.output_text.delta", "output_index": 1, "delta": delta} for delta in deltas),
            {"type": "response.completed", "response": build_responses_response("".join(deltas)).body},
        ]
    elif ":streamGenerateContent" in path:
        payloads = [build_gemini_response([{"text": "Hm.", "thought": True}], None).body]
        payloads += [
            *(build_gemini_response(delta, None).body for delta in deltas),
            build_gemini_response("").body,
        ]
    else:
        return build_chat_stream(deltas, "stop" if is_finished else None, delay_seconds)
    return build_sse_response(payloads if is_finished else payloads[:-1], delay_seconds)


def build_sse_response(payloads, delay_seconds=0):
    lines = [
        (f"event: {data['type']}\n" if "type" in data else "") + f"data: {json.dumps(data)}\n\n"
        for data in payloads
    ]
    return RawResponse(
        [line.encode() for line in lines],
        headers={"content-type": "text/event-stream"},
        delay_seconds=delay_seconds,
    )


def encode_aws_frame(payload):
    """Encode `payload` as one message of Bedrock's binary event stream."""
    header_pairs = [
        (b":event-type", b"chunk"),
        (b":message-type", b"event"),
        (b":content-type", b"application/json"),
    ]
    headers = b"".join(
        bytes([len(name)]) + name + b"\x07" + struct.pack(">H", len(value)) + value
        for name, value in header_pairs
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return message + struct.pack(">I", zlib.crc32(message))


def build_verdicts(*holds, reason="because"):
    return json.dumps({f"rule_{n}": {"reason": reason, "holds": value} for n, value in enumerate(holds, 1)})


def build_tool_calls(*tool_calls):
    """Return a reply that makes `tool_calls`, each a (name, arguments) pair, in the request's API format."""
    return _ToolCallReply(
        [(name, args if isinstance(args, str) else json.dumps(args)) for name, args in tool_calls]
    )


@dataclass
class _ToolCallReply:
    tool_calls: list

    def build_response(self, path, request):
        turn_count = len(request.get("messages") or request.get("input") or request["contents"])
        tool_calls = [(f"id_{turn_count}_{index}", *call) for index, call in enumerate(self.tool_calls)]
        if path.endswith("/messages"):
            return self._build_anthropic_response(tool_calls, request.get("stream"))
        if path.endswith("/responses"):
            items = [
                {"type": "function_call", "id": f"fc_{i}", "call_id": i, "name": n, "arguments": a}
                for i, n, a in tool_calls
            ]
            reasoning = {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "U0lHTkVE"}
            response = build_responses_response("", output=[reasoning, *items])
            return (
                build_sse_response([{"type": "response.completed", "response": response.body}])
                if request.get("stream")
                else response
            )
        if "enerateContent" in path:
            parts = [
                {"functionCall": {"name": n, "args": json.loads(a)}, "thoughtSignature": "U0lHTkVE"}
                for _, n, a in tool_calls
            ]
            return (
                build_sse_response([build_gemini_response(parts).body])
                if "stream" in path
                else build_gemini_response(parts)
            )
        chat_calls = [
            {"id": i, "type": "function", "function": {"name": n, "arguments": a}} for i, n, a in tool_calls
        ]
        if not request.get("stream"):
            return build_completion(None, "tool_calls", tool_calls=chat_calls, reasoning_content="U0lHTkVE")
        chunks = [
            encode_chat_event({"reasoning_content": "U0lH"}),
            encode_chat_event({"reasoning_content": "TkVE"}),
        ]
        for index, (call_id, name, arguments) in enumerate(tool_calls):
            first_delta = {
                "index": index,
                "id": call_id,
                "function": {"name": name, "arguments": arguments[:3]},
            }
            chunks += [
                encode_chat_event({"tool_calls": [first_delta]}),
                encode_chat_event(
                    {"tool_calls": [{"index": index, "function": {"arguments": arguments[3:]}}]}
                ),
            ]
        return RawResponse(
            [*chunks, encode_chat_event(finish="tool_calls", usage=USAGE)],
            headers={"content-type": "text/event-stream"},
        )

    def _build_anthropic_response(self, tool_calls, is_stream):
        blocks = [{"type": "thinking", "thinking": "Hm.", "signature": "U0lHTkVE"}]
        blocks += [{"type": "tool_use", "id": i, "name": n, "input": json.loads(a)} for i, n, a in tool_calls]
        if not is_stream:
            return build_anthropic_message(blocks, "tool_use")
        payloads = [{"type": "message_start", "message": build_anthropic_message([], None).body}]
        for index, block in enumerate(blocks):
            key, delta = (
                ("partial_json", json.dumps(block["input"])) if index else ("signature", block["signature"])
            )
            start = block | ({"input": {}} if index else {"signature": ""})
            payloads.append({"type": "content_block_start", "index": index, "content_block": start})
            payloads.append({"type": "content_block_delta", "index": index, "delta": {key: delta}})
        return build_sse_response(
            [*payloads, {"type": "message_delta", "delta": {"stop_reason": "tool_use"}}]
        )


def get_prompt_text(request):
    """Return the text of all messages in `request`, for any API."""
    turns = request.get("messages") or request.get("input") or request["contents"]
    contents = [turn.get("content") or turn.get("output") or turn.get("parts") or turn for turn in turns]
    contents = [
        "\n".join(p["text"] for p in c) if isinstance(c, list) and all(p.keys() == {"text"} for p in c) else c
        for c in contents
    ]
    return "\n".join(c if isinstance(c, str) else json.dumps(c, ensure_ascii=False) for c in contents)


class Server(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root_url = f"http://127.0.0.1:{self.server_port}"
        self.url = self.root_url + "/v1"
        self.lock = threading.Lock()
        self.disconnected = threading.Event()
        self.set_replies()

    def set_replies(self, *replies):
        """Reset the request log and queue `replies`. The last repeats; a callable gets the request body."""
        self.replies, self.requests, self.paths, self.headers = list(replies), [], [], []

    def set_numbered_replies(self):
        """Reply to the nth request with "reply n"."""
        numbers = itertools.count(1)
        self.set_replies(lambda request: f"reply {next(numbers)}")

    def handle_error(self, request, client_address):
        self.disconnected.set()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = json.loads(content) if content.startswith(b"{") else {"raw": content}
        server = self.server
        with server.lock:
            server.requests.append(request)
            server.paths.append(self.path)
            server.headers.append({name.lower(): value for name, value in self.headers.items()})
            reply = (
                server.replies.pop(0)
                if len(server.replies) > 1
                else [*server.replies, build_error(400, "unscripted")][0]
            )
        self.write_response(self.build_response(reply(request) if callable(reply) else reply, request))

    do_GET = do_POST

    def build_response(self, reply, request):
        if isinstance(reply, RawResponse):
            return reply
        if isinstance(reply, _ToolCallReply):
            return reply.build_response(self.path, request)
        text, path = reply if isinstance(reply, str) else json.dumps(reply), self.path.partition("?")[0]
        if request.get("stream") or ":streamGenerateContent" in self.path:
            return build_text_stream(self.path, [text[start : start + 4] for start in range(0, len(text), 4)])
        if ":generateContent" in self.path:
            return build_gemini_response(text)
        if self.path.endswith(("/messages", "/invoke", ":rawPredict")):
            return build_anthropic_message(text)
        if path.endswith("/responses"):
            return build_responses_response(text)
        return build_completion(text, model=request.get("model"))

    def write_response(self, response):
        self.send_response(response.status)
        for name, value in ({"content-type": "application/json"} | response.headers).items():
            self.send_header(name.replace("_", "-"), value)
        if isinstance(response.body, list):
            self.send_header("transfer-encoding", "chunked")
            self.end_headers()
            for chunk in [*response.body, b""]:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
                time.sleep(response.delay_seconds)
            return
        body = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        body = gzip.compress(body) if response.headers.get("content-encoding") == "gzip" else body
        time.sleep(response.delay_seconds)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass
