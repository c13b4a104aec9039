"""Deciding which class of one list is which of another, from their names alone.

Lists write a name as a word ("dining_table"), a WordNet synset ("clock.n.01"), a word with a qualifier
(LVIS's "car_(automobile)") or a list of lemmas (ADE20K's "car, auto, automobile").
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from graphs.synonyms import BROADER, SYNONYMS

_SENSE = re.compile(r"\.[nvars]\.\d+$")
_QUALIFIER = re.compile(r"\([^()]*\)")
_SEPARATORS = re.compile(r"[\s_\-./,;:'()]+")
_PLURAL = re.compile(r"(?:(?<=ch)es|(?<=sh)es|(?<=x)es|(?<=\w[^\Ws])s)$")


def _spelling(name: str) -> str:
    return _SEPARATORS.sub("", unicodedata.normalize("NFKC", name).casefold())


def _singular(name: str) -> str:
    return _PLURAL.sub("", _spelling(name))


_FIRST_SYNONYM = {_singular(name): _singular(group[0]) for group in SYNONYMS for name in group}


def _meaning(name: str) -> str:
    singular = _singular(name)
    return _FIRST_SYNONYM.get(singular, singular)


_BROADER = {_meaning(name): _meaning(broad) for broad, narrow in BROADER.items() for name in narrow}


@dataclass(frozen=True)
class _Name:
    keys: tuple[str, ...]  # the whole name, from the strictest reading to the loosest
    lemmas: tuple[str, ...]  # the meanings of the bare words in it, the main one first
    sense: str  # ".n.01", or empty
    qualifier: str  # "automobile", or empty

    @classmethod
    def parse(cls, name: str) -> _Name:
        keys = (name, _spelling(name), _singular(name), _meaning(name))
        if _singular(name) in _FIRST_SYNONYM:
            return cls(keys, (_meaning(name),), "", "")
        words = [word.strip() for word in re.split("[,;]", _QUALIFIER.sub("", _SENSE.sub("", name)))]
        # Far down a list, a single word usually means something else: "andiron, firedog, dog".
        lemmas = tuple(_meaning(word) for place, word in enumerate(words) if place < 2 or " " in word)
        return cls(keys, lemmas, "".join(_SENSE.findall(name)), _spelling("".join(_QUALIFIER.findall(name))))

    def contradicts(self, other: _Name) -> bool:
        """Whether the two are marked as different senses of one word."""
        marks = ((self.sense, other.sense), (self.qualifier, other.qualifier))
        return any(mine and theirs and mine != theirs for mine, theirs in marks)


class _Index:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = [_Name.parse(name) for name in names]
        self.whole: dict[tuple[int, str], int] = {}
        self.main: dict[str, list[int]] = defaultdict(list)
        self.other: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(self.names):
            for key in enumerate(name.keys):
                self.whole.setdefault(key, position)
            for place, lemma in enumerate(dict.fromkeys(name.lemmas)):
                (self.other if place else self.main)[lemma].append(position)

    def find(self, name: _Name) -> int | None:
        for key in enumerate(name.keys):
            if key[1] and key in self.whole:
                return self.whole[key]
        for lemma in filter(None, (*name.lemmas, _BROADER.get(name.lemmas[0]))):
            for table in (self.main, self.other):
                candidates = [node for node in table.get(lemma, ()) if not name.contradicts(self.names[node])]
                if candidates:
                    return self._choose(candidates)
        return None

    def _choose(self, candidates: list[int]) -> int | None:
        """The first will do, since synsets are listed most frequent first; between qualifiers, no guess."""
        plain = [node for node in candidates if not self.names[node].qualifier]
        return (plain or candidates)[0] if plain or len(candidates) == 1 else None


def match_names(names: Sequence[str], known: Sequence[str]) -> list[int | None]:
    """For each of `names`, the position in `known` of the class that it means, or None."""
    if tuple(names) == tuple(known):  # also right for a list that repeats a name
        return list(range(len(names)))
    index = _Index(known)
    return [index.find(_Name.parse(name)) for name in names]
