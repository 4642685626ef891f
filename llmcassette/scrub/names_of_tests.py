"""The names of tests, whose parameters may be keys."""

import re

from .key_shapes import shaped_like_keys
from .replace_text import Rewriter, Span
from .secret_patterns import MARKER

# A name loses these even where they are words. Files and recordings are found by the result, so it must not change.
_STARTS_LIKE_A_KEY = re.compile(
    r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[23][0-9A-F]))"
    r"(?:(?:sk|csk|xai|pplx|nvapi|tvly)-(?P<rest>[\w-]{20,400}+)(?![\w-])"
    r"|(?:gsk|hf|fw|r8|ek|gh[pousr])_[A-Za-z0-9]{24,}+|(?:github_pat|lsv2_pt|lsv2_sk|tgp_v1|pcsk|jina)_[\w-]{30,}+)",
    re.ASCII,
)
_NO_PLAIN_WORDS = re.compile(r"[A-Za-z0-9]{16}|[A-Z][a-z]?\d|\d[A-Z]|[a-z][A-Z]|\d{6}|^(?:proj|ant|svcacct|admin|or)-")


def without_keys(name: str) -> str:
    def find(text: str) -> list[Span]:
        matches = _STARTS_LIKE_A_KEY.finditer(text)
        places = [each.span() for each in matches if not each["rest"] or _NO_PLAIN_WORDS.search(each["rest"])]
        return [Span(start, end, MARKER) for start, end in (*places, *shaped_like_keys(text))]

    return Rewriter(find).text(name)
