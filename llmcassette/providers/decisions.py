"""Decisions: questions about an input, each answered by a choice, a score or a probability.

OpenAI lists the answers, and Google keys them by name. Both serve /v1/decisions, so one endpoint reads both.
"""

from collections.abc import Iterator

from .. import json_text
from ..json_paths import first, objects
from ..json_text import Json
from .base import Endpoint, Part

# The numbers behind an answer. The answer's own number is part of its text.
BOOKKEEPING = r"answers\.(.*\.)?(probability|probabilities|confidence|score|noul)"


def parts(data: Json) -> Iterator[Part]:
    """The text is a JSON object of the answers, each under its question's name or position."""
    answers = first(data, "answers")
    if not isinstance(answers, dict):
        listed = enumerate(objects(data, "answers.*"))
        answers = {str(answer.get("name") or position): answer for position, answer in listed}
    if answers:
        values = {name: first(answer, "choice", "score", "probability", "noul") for name, answer in answers.items()}
        yield Part("text", json_text.dumps(values).decode())


def endpoint_at(path: str) -> Endpoint:
    return Endpoint(
        path,
        ("model questions",),
        ("answers", "prompt_feedback"),
        parts=parts,
        input_tokens=("usage.input_tokens", "usage.total_input_tokens"),
        output_tokens=("usage.output_tokens", "usage.total_output_tokens", "+usage.total_thought_tokens"),
        incidental=("usage.input_tokens_details", "usage.total_cached_tokens", "usage.cached_tokens_by_modality"),
    )
