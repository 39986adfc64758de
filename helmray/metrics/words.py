"""Splits text into sentences and words as NLTK does, with no downloaded data."""

import re
from functools import cache, lru_cache
from typing import Any

# Letters and spaces alone need no tokenizer, but for the few contractions that NLTK splits.
_PLAIN = re.compile(r"[A-Za-z ]*")
_CONTRACTION = re.compile(r"cannot|gimme|gonna|gotta|lemme|wanna", re.IGNORECASE)
# Common abbreviations, which end no sentence. They stand in for those that NLTK's trained model has learnt.
_ABBREVIATIONS = (
    "mr mrs ms messrs dr prof jr sr st gen col lt maj adm sen rep vs co corp inc ltd bros ave ft "
    "jan feb aug sep sept oct nov dec a.m p.m u.s u.s.a u.k u.n d.c l.a n.y ph.d"
)


def sentences(text: str) -> list[str]:
    return list(_tokenizers()[0].tokenize(text))


@lru_cache(maxsize=1024)
def words(text: str) -> tuple[str, ...]:
    if _PLAIN.fullmatch(text) and not _CONTRACTION.search(text):
        return tuple(text.split())
    return tuple(word for sentence in sentences(text) for word in _tokenizers()[1].tokenize(sentence))


@cache
def _tokenizers() -> tuple[Any, Any]:
    from nltk.tokenize import NLTKWordTokenizer, PunktSentenceTokenizer
    from nltk.tokenize.punkt import PunktParameters

    known = PunktParameters()
    known.abbrev_types = set(_ABBREVIATIONS.split())
    return PunktSentenceTokenizer(known), NLTKWordTokenizer()
