"""The two exceptions that users see."""


class CassetteError(Exception):
    """A bad file or option."""

    __module__ = "llmcassette"


class CassetteMiss(BaseException):
    """A request that can be neither replayed nor sent.

    It is not an `Exception`, because SDKs retry those and report them as "Connection error."
    """

    __module__ = "llmcassette"
