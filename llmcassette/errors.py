"""The two exceptions that users see."""


class CassetteError(Exception):
    """A bad file or option, or a check that failed as the cassette closed, such as that of mode `verify`."""

    __module__ = "llmcassette"


class CassetteMiss(BaseException):
    """A request that can be neither replayed nor sent.

    It is not an `Exception`, because SDKs retry those and report them as "Connection error."
    """

    __module__ = "llmcassette"


def unknown(what: str, name: str, known: list[str]) -> CassetteError:
    from difflib import get_close_matches

    nearest = get_close_matches(name.lower(), known, n=1, cutoff=0.5)
    advice = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(known)}."
    return CassetteError(f"unknown {what} {name!r}. {advice}")
