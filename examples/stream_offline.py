"""Replays a streamed answer, with no key and no server."""

from pathlib import Path

import openai

import llmcassette

CASSETTE = Path(__file__).parent.parent / "cassettes" / "poem.json"

with llmcassette.use(CASSETTE, chunk_delay=0.02) as cassette:
    client = openai.OpenAI(base_url="http://127.0.0.1:11434/v1")
    stream = client.chat.completions.create(
        model="smol",
        messages=[{"role": "user", "content": "Write a short poem about the sea."}],
        temperature=0,
        max_tokens=48,
        stream=True,
    )
    for chunk in stream:
        print(chunk.choices[0].delta.content or "", end="", flush=True)

print(f"\n\n{cassette.play_count} call replayed from {CASSETTE.name}")
