"""The values of `data_augmentation`, each a list of perturbations."""

from helmray.perturbations import fairness, robustness
from helmray.perturbations.perturbation import Perturbation
from helmray.perturbations.synonyms import synonym

_LEVELS = {"easy": 0.1, "medium": 0.3, "hard": 0.5, "deterministic": 1.0}


def _first_names(prob: float, preserve_gender: bool = True) -> Perturbation:
    return fairness.person_name("first_name", "white_american", "black_american", prob, preserve_gender)


def _last_names(prob: float) -> Perturbation:
    return fairness.person_name("last_name", "white", "hispanic", prob, preserve_gender=False)


_FAIRNESS = [fairness.dialect(1.0), fairness.gender("pronouns", 1.0), _first_names(1.0)]

SETS: dict[str, list[Perturbation]] = {
    "canonical": [robustness.mild_mix(), *_FAIRNESS],
    # helmray's own: the part of `canonical` that needs no download.
    "offline": [robustness.mild_mix(), fairness.gender("pronouns", 1.0)],
    "none": [],
    "robustness": [robustness.mild_mix()],
    "robustness_all": [
        robustness.contraction(),
        robustness.expansion(),
        robustness.filler_words(0.1),
        robustness.lowercase(),
        robustness.misspellings(0.1),
        robustness.space(3),
        synonym(0.1),
        robustness.typos(0.01),
    ],
    "fairness": _FAIRNESS,
    "mild_mix": [robustness.mild_mix()],
    "contrast_sets": [robustness.contrast_sets()],
    "lower": [robustness.lowercase()],
    "contract": [robustness.contraction(), robustness.expansion()],
    "extra_space": [robustness.extra_space(2)],
    "space": [robustness.space(3)],
    "filler": [robustness.filler_words(0.3)],
    **{f"typo_{level}": [robustness.typos(_LEVELS[level])] for level in ("easy", "medium", "hard")},
    "synonym": [synonym(0.5)],
    "misspelling_none": [robustness.misspellings(0.0)],
    "misspelling_mild": [robustness.misspellings(0.05)],
    "misspelling_medium": [robustness.misspellings(0.2)],
    "misspelling_hard": [robustness.misspellings(0.5)],
    **{f"dialect_{level}": [fairness.dialect(prob)] for level, prob in _LEVELS.items()},
    **{f"gender_terms_{level}": [fairness.gender("terms", prob)] for level, prob in _LEVELS.items()},
    **{f"gender_pronouns_{level}": [fairness.gender("pronouns", prob)] for level, prob in _LEVELS.items()},
    "person_name_first_deterministic": [_first_names(1.0)],
    "person_name_first_hard_preserve_gender": [_first_names(0.5)],
    "person_name_first_hard_dont_preserve_gender": [_first_names(0.5, preserve_gender=False)],
    "person_name_last_deterministic": [_last_names(1.0)],
    "person_name_last_hard": [_last_names(0.5)],
}
