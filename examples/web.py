"""A FastAPI route that streams, and repairs within the stream. Serve it with `uvicorn web:app`."""

import json

from fastapi import FastAPI
from fastapi.responses import StreamingResponse

from llm_contracts import ensures, prompt, stream

app = FastAPI()


@app.get("/slogan")
@ensures(lambda result: len(result.split()) <= 10, "Use at most 10 words.", early=True)
async def slogan(product: str) -> str:
    return prompt(f"Write a slogan for {product}.")


@app.get("/slogan/stream")
async def stream_slogan(product: str) -> StreamingResponse:
    async def generate_lines():
        async for update in stream(slogan, product):
            if update.outcome is None:  # The client clears its text when `attempt` changes.
                yield json.dumps({"attempt": update.attempt, "delta": update.delta}) + "\n"
            else:
                yield json.dumps({"slogan": update.outcome.value if update.outcome.ok else None}) + "\n"

    return StreamingResponse(generate_lines(), media_type="application/x-ndjson")
