"""A FastAPI app that asks a model. It knows nothing of llmcassette."""

import fastapi
import openai

app = fastapi.FastAPI()
client = openai.OpenAI(base_url="http://127.0.0.1:11434/v1")


@app.get("/capital/{country}")
def capital(country: str) -> str:
    question = {"role": "user", "content": f"What is the capital of {country}?"}
    answer = client.chat.completions.create(model="smol", messages=[question], temperature=0, max_tokens=16)
    return answer.choices[0].message.content
