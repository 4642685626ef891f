"""The names of tests, whose parameters may be keys.

A secret that has a name, as a variable or a placeholder of `filter_sensitive_data` gives it one, becomes a label:
`test_a[llmcassette-redacted(MY_KEY)]`. So cases stay apart, and have the same names on a machine with other keys.
"""

import hashlib
import os
import re
from collections.abc import Iterable

from .. import lazy_re
from ..messages.recording import Recording
from . import environment
from .encodings import occurrences
from .key_shapes import shaped_like_keys
from .replace_text import Rewriter, Span
from .secret_patterns import MARKER, MIN_CREDENTIAL
from .stand_ins import is_stand_in, words_in_place_of_marks

Sensitive = Iterable[tuple[object, object]]  # as `filter_sensitive_data` is given
_FINGERPRINT = lazy_re.compile(r"(?<=\])~[0-9a-f]{8}$")
_LABEL = lazy_re.compile(rf"{MARKER}\((\w*)\)")

# A name loses these even where they are words. Files and recordings are found by the result, so it must not change.
_STARTS_LIKE_A_KEY = lazy_re.compile(
    r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[23][0-9A-F]))"
    r"(?:(?:sk|csk|xai|pplx|nvapi|tvly)-(?P<rest>[\w-]{20,400}+)(?![\w-])"
    r"|(?:gsk|hf|fw|r8|ek|gh[pousr])_[A-Za-z0-9]{24,}+|(?:github_pat|lsv2_pt|lsv2_sk|tgp_v1|pcsk|jina)_[\w-]{30,}+)",
    re.ASCII,
)
_NO_PLAIN_WORDS = lazy_re.compile(
    r"[A-Za-z0-9]{16}|[A-Z][a-z]?\d|\d[A-Z]|[a-z][A-Z]|\d{6}|^(?:proj|ant|svcacct|admin|or)-"
)


def without_keys(name: str) -> str:
    def find(text: str) -> list[Span]:
        matches = _STARTS_LIKE_A_KEY.finditer(text)
        places = [each.span() for each in matches if not each["rest"] or _NO_PLAIN_WORDS.search(each["rest"])]
        return [Span(start, end, MARKER) for start, end in (*places, *shaped_like_keys(text))]

    return Rewriter(find).text(name)


def with_labels(name: str, sensitive: Sensitive = ()) -> str:
    """With a label for each secret in its parameters that is known before the test runs."""
    test, bracket, parameters = name.partition("[")
    if not parameters:
        return name
    fixed = {str(value): str(label) for label, value in sensitive if value not in (None, "") and not callable(value)}
    labels = environment.secrets() | fixed

    def find(text: str) -> list[Span]:
        return [
            Span(start, end, f"{MARKER}({'_'.join(re.findall('[A-Za-z0-9]+', label))})")
            for value, label in labels.items()
            for spelling in {value, value.encode("unicode_escape").decode()}  # the second is pytest's
            for start, end in occurrences(spelling, text)
            if len(value) >= MIN_CREDENTIAL or not (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum())
        ]

    return test + bracket + Rewriter(find).text(parameters)


def safe_test_id(test_id: str, sensitive: Sensitive = ()) -> str:
    """As recordings hold it, unless their calls reveal one more secret in it."""
    return without_keys(with_labels(test_id, sensitive))


def without_credentials(test_id: str, rewriter: Rewriter) -> str:
    """For those that only its calls reveal. A fingerprint of the whole id keeps the cases of a test apart."""
    test, bracket, parameters = test_id.partition("[")
    scrubbed = test + bracket + rewriter.text(parameters)
    return scrubbed if scrubbed == test_id or _FINGERPRINT.search(test_id) else scrubbed + fingerprint_of(test_id)


def fingerprint_of(test_id: str) -> str:
    return "~" + hashlib.sha256(test_id.encode("utf-8", "surrogatepass")).hexdigest()[:8]


def fingerprints_in(recording: Recording) -> list[str]:
    return _FINGERPRINT.findall(recording.test_id) if recording.test_id and MARKER in recording.test_id else []


def shown_in_file_name(name: str) -> str:
    """A file is named before any call shows which parameter is a credential, so it shows none that could be one."""

    def without_random_words(run: re.Match[str]) -> str:
        rest = "-".join(MARKER if environment.looks_like_a_key(word) else word for word in run[0].split("-"))
        return MARKER if environment.looks_like_a_key(_LABEL.sub("", rest).replace(MARKER, "")) else rest

    test, bracket, parameters = without_keys(name).partition("[")
    return test + bracket + re.sub(r"[^\s\]]+", without_random_words, parameters)


def is_same_case(stored: str, parameters: str) -> bool:
    """Whether these are the stored parameters, on a machine whose variables hold no key, or a made-up one."""
    names = _LABEL.findall(stored)
    if not names or MARKER in _LABEL.sub("", stored):
        return False
    words = words_in_place_of_marks(_LABEL.sub(MARKER, stored), parameters)
    return words is not None and all(
        word == os.environ[name] if os.environ.get(name) else is_stand_in(word)
        for name, word in zip(names, words, strict=True)
    )
