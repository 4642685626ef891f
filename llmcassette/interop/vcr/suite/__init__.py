"""A vcrpy suite's cassettes under `pytest --llm-vcr`: vcrpy loads and matches, and we intercept, compare and save."""
