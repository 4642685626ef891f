"""Ready-made patterns for the `ignore` option."""

import re

_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t(?:ember)?)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)"
)
_WEEKDAY = r"(?:Mon|Tue|Tues|Wed|Wednes|Thu|Thurs|Fri|Sat|Satur|Sun)(?:day)?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"

DATE = re.compile(
    r"(?=[\dADFJMNOSTW])"  # what any date starts with, which makes a search several times faster
    rf"(?:\b{_WEEKDAY},? )?(?<!\d)(?:\d{{4}}-\d\d-\d\d|\d{{4}}/\d\d/\d\d|\d\d?/\d\d?/\d{{4}}|\d\d?\.\d\d?\.\d{{4}}"
    rf"|\b{_MONTH}\.? {_DAY},? \d{{4}}|{_DAY} {_MONTH},? \d{{4}})(?!\d)"
)
"""For `ignore` and `bind`: a date such as `2026-01-31`, `31/1/2026` or `Saturday, January 31, 2026`."""
TIME = re.compile(
    r"(?<!\d)(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-6]\d(?:\.\d{1,9})?)?(?!\d)(?: ?[AaPp][Mm]\b|Z|[+-]\d\d:?\d\d)?"
)
"""For `ignore` and `bind`: a time of day such as `9:30 am` or `09:30:15.5Z`."""
UUID = re.compile(r"(?<![0-9a-fA-F])[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}(?![0-9a-fA-F])")
"""For `ignore` and `bind`: a UUID with its hyphens, in either case."""

BY_NAME = {"DATE": DATE, "TIME": TIME, "UUID": UUID}
