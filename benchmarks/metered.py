"""An HTTP transport to a real model that counts tokens in the responses, identically for every library.

The model is slow, so responses are cached on disk. Equal requests therefore get the same sampled reply.
"""

import hashlib
import json
import os
from collections import Counter

import httpx2
from labelled import DATA_DIRECTORY
from openai import OpenAI

BASE_URL = os.environ.get("MODEL_URL", "http://127.0.0.1:11434/v1")


class MeteredTransport(httpx2.HTTPTransport):
    def __init__(self, seed=0, scripted_replies=()):
        """Serve `scripted_replies` first, in order, before any request is sent to the model."""
        super().__init__()
        self.usage, self._seed, self._scripted_replies = Counter(), seed, list(scripted_replies)
        self._added_fields, self._edit_messages = {}, None

    def add_fields(self, **fields):
        self._added_fields = fields
        return self

    def edit_first_request(self, edit_messages):
        self._edit_messages = edit_messages
        return self

    def handle_request(self, request):
        if self._scripted_replies:
            return httpx2.Response(
                200, json={"choices": [{"message": {"content": self._scripted_replies.pop(0)}}]}
            )
        self.usage["requests"] += 1
        body = (
            json.loads(request.read())
            | {"seed": self._seed * 10 + self.usage["requests"]}
            | self._added_fields
        )
        if self._edit_messages and self.usage["requests"] == 1:
            self._edit_messages(body["messages"])
        cache_path = (
            DATA_DIRECTORY / "replies" / hashlib.sha256(json.dumps(sorted(body.items())).encode()).hexdigest()
        )
        if not cache_path.exists():
            response = super().handle_request(httpx2.Request("POST", request.url, json=body))
            content = response.read()
            assert response.status_code == 200, content
            cache_path.parent.mkdir(parents=True, exist_ok=True)
            cache_path.write_bytes(content)
        reply = json.loads(cache_path.read_bytes())
        self.usage.update(tokens=reply["usage"]["total_tokens"], written=reply["usage"]["completion_tokens"])
        self.usage["uncached"] += reply.get("timings", {}).get("prompt_n", 0)  # Only llama.cpp reports it.
        return httpx2.Response(200, json=reply)

    def build_client(self):
        return OpenAI(
            base_url=BASE_URL, api_key="none", max_retries=0, http_client=httpx2.Client(transport=self)
        )
