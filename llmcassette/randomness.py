"""Tells keys and generated ids from words."""

from . import lazy_re

_STRETCH = lazy_re.compile(r"[A-Za-z0-9]+")
_PIECE = lazy_re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_WORD = lazy_re.compile(r"(?i)(?=.*[aeiouy])(?!.*(?:[^aeiouy]{6}|(.)\1\1))[a-z]{3,20}")
_DENSE = lazy_re.compile(r"(?=.{12})(?:\D*+\d++){3}|(?=.{24})\D*+\d|(?=.{16})[a-f]*+\d[0-9a-f]*+$")


def is_random(text: str) -> bool:
    """Whether it reads as chance, and not as words, numbers and abbreviations."""
    stretches = _STRETCH.findall(text)
    if any(len(each) > 3 and _WORD.fullmatch(each) and each[1:].islower() for each in stretches):
        stretches = [each for each in stretches if len(each) > 6 or each.isalpha()]  # without "HBM3E" or "2025Q1"
    in_words = odd = 0
    for stretch in stretches:
        if _DENSE.match(stretch):
            odd += len(stretch)
        elif not stretch.isdigit():
            pieces = _PIECE.findall(stretch)
            found = [piece for piece in pieces if _WORD.fullmatch(piece) and (len(pieces) < 3 or not piece.isupper())]
            # Chance makes words too, but among as many other pieces.
            words = sum(map(len, found)) if len(pieces) - len(found) < 4 or len(found) > len(pieces) * 0.6 else 0
            in_words, odd = in_words + words, odd + (len(stretch) - words if len(stretch) > 2 else 0)
    return odd >= 16 or odd >= max(9, in_words * 2 / 3)
