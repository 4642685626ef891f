"""Tests with cassettes: `pytest examples`. They are kept in the top-level cassettes/ folder."""

from pathlib import Path

import openai
import pytest

import llmcassette


@pytest.fixture
def llmcassette_config():
    return {"cassette_library_dir": Path(__file__).parent.parent / "cassettes"}


@pytest.fixture
def client():
    return openai.OpenAI(base_url="http://127.0.0.1:11434/v1")


@llmcassette.use
@pytest.mark.parametrize(("country", "capital"), [("france", "paris"), ("japan", "tokyo")])
def test_capital(client, country, capital):
    question = {"role": "user", "content": f"What is the capital of {country.title()}?"}
    answer = client.chat.completions.create(model="smol", messages=[question], temperature=0, max_tokens=16)
    assert capital in answer.choices[0].message.content.lower()
