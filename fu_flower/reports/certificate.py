"""Words a certificate as one page, for a reader who knows no machine learning."""

from collections.abc import Iterator

from fu_flower.reports.blocks import Block, Caveats, Facts, Note, Section, VerdictCard
from fu_flower.reports.page import render
from fu_flower.reports.plain_words import (
    BASES,
    HEADLINES,
    method_sentence,
    terms_in,
    verdict_sentence,
)
from fu_flower.reports.text import counted, moment, tally
from fu_flower.store.certificate import Certificate, PurgeFacts, Unchecked
from fu_flower.store.failed_audits import failure_sentence

_NOT_AUDITED = "No audit was made, so nothing here shows that the model has forgotten the data."
_GENERAL_CAVEATS = (
    "A verdict is evidence, not a proof or a legal finding.",
    "It covers neither exported copies of the model, nor backups, nor the data's own files, nor "
    "working copies under other accounts or on other machines.",
    "The model keeps what it learnt from other data, even if that is alike. Whether the data "
    "swayed the operator's choice of settings was not checked.",
    "A record of the request is kept. It names the data holders and any erased class, and has "
    "coded fingerprints that keep the data out of use.",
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
_SIGNATURE = (
    "The JSON file beside this page is signed, and `fu verify` checks it and this page. A "
    "signature shows who made it only when it is checked against a key that you know to be theirs."
)


def certificate_page(facts: Certificate, signer: str) -> str:
    """Return the page. `signer` is the fingerprint of the key that signs it."""
    blocks: list[Block] = [_card(facts), _request_facts(facts), _method_facts(facts)]
    blocks += [_purge_facts(facts.purge), _hash_facts(facts), _caveats(facts)]
    blocks.append(Note(f"{_SIGNATURE} The key is `{signer}`."))
    setting = [f"Request {facts.request}", f"issued {moment(facts.issued)}"]
    title = ": ".join(filter(None, ["Erasure of data from a model", facts.ticket]))
    summary = Section("verdict", "Summary", blocks)
    return render(title, "Certificate", setting, [summary], exports=False)


def _card(facts: Certificate) -> VerdictCard:
    name = "The model after the removal"
    if facts.verdict is None or facts.basis is None:
        return VerdictCard(name, "none", "Not audited", _NOT_AUDITED, "")
    name += f", {BASES[facts.basis]}" if facts.basis in BASES else ""
    meaning = verdict_sentence(facts.verdict, facts.basis)
    return VerdictCard(name, facts.verdict, HEADLINES[facts.verdict], meaning, "")


def _request_facts(facts: Certificate) -> Facts:
    wish = f"Remove from the model {facts.extent}."
    wish += " A group is all samples of one subject, such as a person." * ("group" in facts.scopes)
    items = [("Ticket", facts.ticket or "None was given."), ("Request", wish)]
    return Facts("What was asked", [*items, ("Recorded", moment(facts.received))])


def _method_facts(facts: Certificate) -> Facts:
    descent = "By the records, the model in use derives from no model that this data trained."
    if facts.in_ancestry:
        descent = "The model in use derives from one that this data trained."
    items = [
        ("Method", f"“{facts.method}”. {method_sentence(facts.method, facts.is_built_in)}"),
        ("Applied", moment(facts.applied or "The time was not recorded.")),
        ("Since then", f"This federation leaves the data out of its training. {descent}"),
    ]
    if unchecked := "; ".join(_UNCHECKED[name] for name in facts.unchecked):
        items.append(("Not checked", f"W{unchecked[1:]}."))
    return Facts("What was done", items)


def _purge_facts(purge: PurgeFacts) -> Facts:
    title = "What was deleted, and where"
    if not purge.finished:
        return Facts(title, [("Not yet", "Earlier models and other copies may still exist.")])
    erased = ", ".join(tally(purge.erased))
    server = f"{erased or 'nothing was left'}.".capitalize()
    server += " Its cache of working copies was emptied." * purge.cache_emptied
    sites = f"{purge.confirmed:,} of {purge.sites:,} have confirmed that they deleted the working "
    sites += "copies that fu-flower made of this data. Their own files were not touched."
    sites += " The sites were simulated on the server." * (purge.database_scrubbed is None)
    items = [
        ("Deleted", moment(purge.finished)),
        ("On the server", server),
        ("At the sites", sites),
    ]
    if purge.database_scrubbed:
        items.append(("In transit", "The server's store of old messages was scrubbed."))
    return Facts(title, items)


def _hash_facts(facts: Certificate) -> Facts:
    items = [("Before", facts.hash_before or ""), ("After", facts.hash_after or "")]
    if facts.hash_current != facts.hash_after:
        items.append(("In use", facts.hash_current))
    return Facts("The models' fingerprints (SHA-256)", items)


def _caveats(facts: Certificate) -> Caveats:
    warnings = [*_model_warnings(facts), *_purge_warnings(facts.purge)]
    return Caveats("Limits", warnings, facts.limits, _GENERAL_CAVEATS, terms_in(facts.limits))


def _model_warnings(facts: Certificate) -> Iterator[str]:
    if facts.hash_current != facts.hash_after:
        yield "The model has changed since the request. The verdict is from before."
    for request, verdict in facts.failed_audits.items():
        if request != facts.request:
            yield f"{failure_sentence(request, verdict)} That concerns the model in use."
    if facts.away:
        yield f"The method ran without {counted(facts.away, 'remaining site')}, out of contact."


def _purge_warnings(purge: PurgeFacts) -> Iterator[str]:
    if purge.trackers:
        yield "Averages over rounds of training that used the data remain in an outside service."
    if not purge.finished:
        yield "The deletion of earlier models and other copies (the purge) is not finished."
        return
    if purge.left:
        yield f"{counted(purge.left, 'file')} on the server may still derive from the data."
    if not purge.cache_emptied:
        yield "The server's cache, which may hold working copies of the data, was not checked."
    if silent := purge.sites - purge.confirmed:
        yield f"Not confirmed by {counted(silent, 'site')}, where copies may remain."
    if purge.database_scrubbed is False:
        yield "The server's store of old messages, which holds earlier models, is not scrubbed."
    if purge.unsearched:
        yield f"The purge could not judge {counted(purge.unsearched, 'file')} of the operator's."
