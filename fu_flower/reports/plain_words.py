"""Words the methods, verdicts and canaries for a reader who knows no machine learning."""

from collections.abc import Iterable

from fu_flower.requests.request import NO_METHOD
from fu_flower.store.audit_metrics import CANARY_LEVEL
from fu_flower.store.audit_schema import Basis, Verdict
from fu_flower.store.certificate import Unchecked

HEADLINES = {
    "forgotten": "Forgotten",
    "not-forgotten": "Not forgotten",
    "damaged": "Damaged",
    "inconclusive": "Inconclusive",
    None: "No verdict",
}
BASES = {"measured": "judged by tests", "by-construction": "judged by how it was made"}

_TRAINED_ON = "then trained further on the remaining data."
_ON_MADE_UP = "A new model was taught to imitate the old one on artificial examples"
METHOD_SENTENCES = {
    "none": "None was needed. The model was kept, as this data had no part in it.",
    "retrain": "A new model was trained without this data.",
    "ridge": "A new model was calculated from the remaining data alone, on fixed features.",
    "ssd": "The parts of the model that mattered most to this data were weakened.",
    "prune": f"The model lost the parts that responded most to this data, and was {_TRAINED_ON}",
    "fedsycle": "A new model was trained by a shortcut on the remaining data.",
    "knot": "The part of the training that had used this data was done again without it.",
    "federaser": "The training was replayed in short from its records, leaving this data out.",
    "continue": "The model was kept, and trained further on the remaining data.",
    "zerofu": f"{_ON_MADE_UP}, and to leave out what this data taught.",
    "fedgkt": f"{_ON_MADE_UP} of kinds that this data does not have.",
    "fedmm": "The model was impaired, and then repaired, with artificial examples.",
    "fedbadt": "The model was taught to answer at random on the kinds of example in this data.",
    "fedrecovery": "An estimate of this data's contribution was subtracted, and noise was added.",
    "fedkdu": "This data's recorded contribution was subtracted, and the model was then repaired.",
    "not": f"A part of the model was deliberately disturbed, and {_TRAINED_ON}",
    "mode": "The model was blended step by step with one that never saw this data.",
    **dict.fromkeys(
        ("ewc-sga", "fedosd", "fedquit", "pga", "salun", "scrub", "neggrad"),
        f"The model was trained to do worse on this data, and {_TRAINED_ON}",
    ),
}
_OTHER_METHOD = "The model was changed or replaced, with the aim of removing this data's influence."

_BY_CONSTRUCTION = (
    "The records of how this model was made show that the data had no part in it, either directly "
    "or through an earlier model."
)
_VERDICT_SENTENCES = {
    "forgotten": "On the audit's tests, this model behaves like models that were trained without "
    "the data. Any difference is within what the audit tolerates.",
    "not-forgotten": "A test can still tell this model from one that was trained without the "
    "data. Do not treat the data as removed from it.",
    "damaged": "This model serves the remaining clients worse than the audit tolerates. It has "
    "not passed, whether or not the data is gone from it.",
    "inconclusive": "The tests could show neither that the data is forgotten nor that it is "
    "remembered. Do not treat it as removed on this evidence.",
    None: "The method gave no model, so there was nothing to judge.",
}
_UNTESTED = (
    "The audit lacked what it needs to tell whether the data is forgotten. Do not treat it as "
    "removed on this evidence."
)
_UNCHECKED: dict[Unchecked, str] = {
    "choices": "whether the data had a part in choosing the classes, the input and the test data",
    "pretrained": "whether the data had a part in the pretrained weights that the model builds on",
    "server-data": "whether the server's own examples, which a method used, include this data",
    "own-code": "whether a method from another package obtained the data by its own means",
    "other-ids": "whether other data on the same subject is held under an unrelated id",
    "lookalikes": "whether data that is held out of training for its likeness is the subject's",
    "other-holders": "whether data holders that the request did not name hold data on the subject",
    "copies": "whether those that stay hold the same data",
}
_CANARIES = "Secret artificial examples were planted in the data before training."
_TERMS = {
    "leaver": "The leaver stands for the data that is removed.",
    "retained": "The retained clients are those that stay.",
    "retraining": "A retraining is a model trained without the data.",
    "reference": "A reference is a model trained without the data.",
    "rmia": "RMIA is a test that guesses which examples were trained on.",
    "canar": "Canaries are secret artificial examples that are planted in the data.",
}


def method_sentence(name: str, is_built_in: bool) -> str:
    """Return a method's name, and what it does to the model."""
    how = METHOD_SENTENCES.get(name, _OTHER_METHOD) if is_built_in else _OTHER_METHOD
    return how if name == NO_METHOD and is_built_in else f"“{name}”. {how}"


def unchecked_sentence(names: Iterable[Unchecked]) -> str:
    """Return what fu-flower cannot tell, in one sentence."""
    return f"W{'; '.join(_UNCHECKED[name] for name in names)[1:]}."


def verdict_sentence(verdict: Verdict | None, basis: Basis) -> str:
    """Return what a stored verdict and its basis mean."""
    if (verdict, basis) == ("forgotten", "by-construction"):
        return _BY_CONSTRUCTION
    if (verdict, basis) == ("inconclusive", "none"):
        return _UNTESTED
    return _VERDICT_SENTENCES[verdict]


def canary_sentences(p_value: float, original: float | None, is_forgotten: bool) -> str:
    """Return what a model's `canary_p` shows, given the original's and the stored verdict."""
    if p_value < CANARY_LEVEL:
        odds = f"A model that never saw them would do as well {_odds(p_value)}."
        if is_forgotten:
            finding = f"This model scores high on them. {odds} The verdict does not rest on this."
        else:
            finding = f"This model still recognises them, so a trace remains. {odds}"
    elif original is not None and original < CANARY_LEVEL:
        finding = (
            "The old model recognised them, and this one shows no clear sign of doing so. That "
            "alone does not show forgetting."
        )
    else:
        finding = "Not even the old model was shown to recognise them, so this check says nothing."
    return f"{_CANARIES} {finding}"


def terms_in(texts: Iterable[str]) -> str:
    """Return a sentence for each of the audit's technical terms that occurs in `texts`."""
    words = " ".join(texts).lower()
    return " ".join(sentence for term, sentence in _TERMS.items() if term in words)


def _odds(chance: float) -> str:
    if chance < 1e-6:
        return "less than once in a million tries"
    return f"about once in {float(f'{1 / chance:.2g}'):,.0f} tries"
