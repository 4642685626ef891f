"""Keys that are known by their shape."""

import re
from collections.abc import Iterator

from .. import lazy_re, providers
from ..randomness import is_random
from .blobs import is_blob, is_by_chance

# A prefix that words have too, as in "sk-learn-RandomForestClassifier", counts only before something random.
_PREFIXED = lazy_re.compile(
    r"(?:(?:sk|csk|xai|pplx|nvapi|tvly|glpat|xox[abeprs]|xapp|GOCSPX)-(?=[\w-]{20})"
    r"|(?:gsk|hf|fw|r8|ek|gh[pousr]|sk|sk_live|sk_test|rk_live|npm|vck|whsec)_(?=[A-Za-z0-9]{24})"
    r"|(?:github_pat|lsv2_pt|lsv2_sk|tgp_v1|pcsk|jina|wandb_v1)_(?=[\w-]{30})"
    r"|pa-(?=[\w-]{43}(?![\w-]))|dapi(?=[0-9a-f]{32}))"
    r"(?P<rest>(?<=-)[\w-]{1,400}+(?![\w-])|(?<=_)[\w-]++|[0-9a-f]++)",
    re.ASCII,
)
_ONLY_IN_KEYS = lazy_re.compile(r"ant-[a-z]+\d\d-|or-v1-|(?:proj|svcacct)-.{40}")
_EXACT = lazy_re.compile(
    "|".join(
        [
            r"-----BEGIN[ A-Z]{1,12}PRIVATE KEY-----(?:[A-Za-z0-9+/=\s]|\\+[nr/]){40,}+(?:-----END[ A-Z]{1,24}-----)?",
            r"pypi-AgE[A-Za-z0-9_-]{50,}+",
            *providers.CREDENTIALS.key_shapes,
        ]
    )
)
# What may stand before a key: no letter or digit, unless it ends an escape or a terminal's colour code.
_BOUNDARY = lazy_re.compile(
    r"(?:[^A-Za-z0-9]|\\(?:[a-z]|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[0-7]{3})|%(?:25)*(?:[0-9a-fA-F]{2}|5[Cc][a-z])"
    r"|=[0-9A-F]{2}|(?:\[|%5[Bb])(?:[0-9;]|%3[Bb])*[mKGHJ]|\(B)\Z"
)


def _is_rest_of_key(rest: str) -> bool:
    return _ONLY_IN_KEYS.match(rest) is not None or is_random(rest)


def shaped_like_keys(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each."""
    if len(text) < 20:
        return
    only_at_start = is_blob(text)  # which spares an image the search
    for shape in (_PREFIXED, _EXACT):
        match = shape.match(text) if only_at_start else shape.search(text)
        while match:
            start, end = min(match.start(), match.start(match.lastindex or 0)), match.end()
            if start and text[start] != "-" and not _BOUNDARY.search(text, max(0, start - 40), start):
                end = max(match.start() + 1, end - 400)
            elif not is_by_chance(text, start, end) and (shape is _EXACT or _is_rest_of_key(match["rest"])):
                yield start, end
            match = None if only_at_start else shape.search(text, end)
