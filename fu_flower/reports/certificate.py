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
from fu_flower.store.certificate import Certificate, PurgeFacts

_NOT_AUDITED = "No audit was made, so nothing here shows that the model has forgotten the data."
_GENERAL_CAVEATS = (
    "A verdict is evidence, not a proof or a legal finding.",
    "It covers neither exported copies of the model, nor backups, nor the data's own files.",
    "The model keeps what it learnt from other data, even if that is alike.",
    "A record of the request is kept, with coded fingerprints that keep the data out of use.",
)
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
    return Facts("What was asked", [*items, ("Received", moment(facts.received))])


def _method_facts(facts: Certificate) -> Facts:
    descent = "The model in use derives from no model that this data trained."
    if facts.in_ancestry:
        descent = "The model in use derives from one that this data trained."
    items = [
        ("Method", f"“{facts.method}”. {method_sentence(facts.method, facts.is_built_in)}"),
        ("Applied", moment(facts.applied or "The time was not recorded.")),
        ("Since then", f"The data is left out of all training. {descent}"),
    ]
    return Facts("What was done", items)


def _purge_facts(purge: PurgeFacts) -> Facts:
    title = "What was deleted, and where"
    if not purge.finished:
        return Facts(title, [("Not yet", "Earlier models and other copies may still exist.")])
    erased = ", ".join(tally(purge.erased))
    sites = f"{purge.confirmed:,} of {purge.sites:,} have confirmed that their copies are gone."
    items = [
        ("Deleted", moment(purge.finished)),
        ("On the server", f"{erased or 'nothing was left'}.".capitalize()),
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
    warnings = list(_purge_warnings(facts.purge))
    if facts.hash_current != facts.hash_after:
        warnings.insert(0, "The model has changed since the request. The verdict is from before.")
    return Caveats("Limits", warnings, facts.limits, _GENERAL_CAVEATS, terms_in(facts.limits))


def _purge_warnings(purge: PurgeFacts) -> Iterator[str]:
    if purge.trackers:
        yield "Averages over rounds of training that used the data remain in an outside service."
    if not purge.finished:
        yield "The deletion of earlier models and other copies (the purge) is not finished."
        return
    if purge.left:
        yield f"{counted(purge.left, 'file')} on the server may still derive from the data."
    if silent := purge.sites - purge.confirmed:
        yield f"Not confirmed by {counted(silent, 'site')}, where copies may remain."
    if purge.database_scrubbed is False:
        yield "The server's store of old messages, which holds earlier models, is not scrubbed."
    if purge.unsearched:
        yield f"The purge could not judge {counted(purge.unsearched, 'file')} of the operator's."
