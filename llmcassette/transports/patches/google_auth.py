"""Placeholder credentials for Vertex AI, so that a replay needs no login and asks no metadata server."""

import os
from collections.abc import Sequence
from typing import Any

from ... import lazy_re
from ...messages.recording import Recording
from ...scrub.token_exchange import issues_token
from ...stages.placeholder_keys import placeholder_for
from .. import open_cassettes
from ..cassette_view import Terms
from ..patching import Function, Target

_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"
_VERTEX = lazy_re.compile(r"/projects/([^/]+)/locations/[^/]+/(?:publishers|endpoints|models|cachedContents)\b")


def _first_source(original: Function) -> Function:
    def credentials_and_project(*args: Any, **kwargs: Any) -> Any:
        cassette = open_cassettes.current()
        if cassette is None or cassette.loaded is None or not cassette.terms.uses_placeholders:
            return original(*args, **kwargs)
        terms, loaded = cassette.terms, cassette.loaded
        projects = [match[1] for each in loaded if (match := _VERTEX.search(each.request.endpoint))]
        # With no cassette at all, what is reported should be that, and not the missing credentials.
        is_wanted = bool(projects) if loaded else not terms.needs_login
        if not is_wanted or _needs_real_ones(terms, loaded):
            return original(*args, **kwargs)
        return _placeholder(), next((each for each in projects if each != "-"), "llmcassette")

    return credentials_and_project


def _needs_real_ones(terms: Terms, loaded: Sequence[Recording]) -> bool:
    """Whether they can be had, and a live call or a recorded token exchange is waiting for them."""
    from google.auth import _cloud_sdk

    if terms.needs_login and any("/computeMetadata/" in each.request.endpoint for each in loaded):
        return True
    gcloud_login = _cloud_sdk.get_application_default_credentials_path()  # type: ignore[no-untyped-call,unused-ignore]
    if not os.path.isfile(os.environ.get(_VARIABLE) or gcloud_login):
        return False
    is_live = terms.needs_login or terms.ignored.has_url("https://oauth2.googleapis.com/token")
    return is_live or any(map(issues_token, loaded))


def _placeholder() -> Any:
    from google.auth.credentials import Credentials

    class Placeholder(Credentials):  # type: ignore[misc,unused-ignore]
        def refresh(self, request: object) -> None:
            self.token = placeholder_for(_VARIABLE)  # a live call that carries this is refused

    credentials = Placeholder()  # type: ignore[no-untyped-call,unused-ignore]
    credentials.refresh(None)
    return credentials


# `google.auth.default` tries this source first. It is itself often imported by name, which a patch would miss.
TARGETS = [Target("google.auth._default", "", "_get_explicit_environ_credentials", _first_source)]
