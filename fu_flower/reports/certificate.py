"""Words a certificate as one page, for a reader who knows no machine learning."""

from collections.abc import Iterator

from fu_flower.reports.blocks import Block, Caveats, Facts, Note, Section, VerdictCard
from fu_flower.reports.page import render
from fu_flower.reports.plain_words import (
    BASES,
    HEADLINES,
    method_sentence,
    terms_in,
    unchecked_sentence,
    verdict_sentence,
)
from fu_flower.reports.text import counted, moment, tally
from fu_flower.store.certificate import Certificate, PurgeFacts
from fu_flower.store.failed_audits import failure_sentence

_NOT_AUDITED = "No audit was made, so nothing here shows that the model has forgotten the data."
_NOT_HELD = (
    "Every site that takes part has searched its records, and none holds this data or has supplied "
    "it for training. So there was nothing to erase."
)
_EARLIER = "This data had been erased before this ticket was handled, as set out below."
_GENERAL_CAVEATS = (
    "A verdict is evidence, not a proof or a legal finding.",
    "The model keeps what it learnt from other data, even if that is alike. Whether the data "
    "swayed the operator's choice of settings was not checked.",
    "A record of the request is kept. It names the data holders and any erased class, and has "
    "coded fingerprints that keep the data out of use.",
)
_LEFT_TO_OTHERS = [
    ("Each site", "The data's own files or rows, and its backups. fu-flower never touches those."),
    (
        "The operator",
        "Earlier exports of the model, backups, and working copies under other accounts or on "
        "other machines.",
    ),
]
_SIGNATURE = (
    "The JSON file beside this page is signed, and `fu verify` checks it and this page. A "
    "signature shows who made it only when it is checked against a key that you know to be theirs."
)


def certificate_page(facts: Certificate, signer: str) -> str:
    """Return the page. `signer` is the fingerprint of the key that signs it."""
    blocks: list[Block] = [_card(facts), _request_facts(facts), _method_facts(facts)]
    if facts.purge:
        blocks += [_purge_facts(facts.purge), Facts("What others must delete", _LEFT_TO_OTHERS)]
    if facts.unchecked:
        unchecked = [("Unknown", unchecked_sentence(facts.unchecked))]
        blocks.append(Facts("What was not checked", unchecked))
    blocks += [_hash_facts(facts), _caveats(facts), Note(f"{_SIGNATURE} The key is `{signer}`.")]
    setting = [f"Issued by {facts.organisation or 'the holder of the key below'}"]
    setting.append(moment(facts.issued))
    title = ": ".join(filter(None, ["Erasure of data from a model", facts.ticket]))
    summary = Section("verdict", "Summary", blocks)
    return render(title, "Certificate", setting, [summary], exports=False)


def _card(facts: Certificate) -> VerdictCard:
    name = "The model after the removal"
    if facts.outcome == "not-held":
        return VerdictCard("The sites' records", "forgotten", "Not held", _NOT_HELD, "")
    if facts.verdict is None or facts.basis is None:
        return VerdictCard(name, "none", "Not audited", _NOT_AUDITED, "")
    name += f", {BASES[facts.basis]}" if facts.basis in BASES else ""
    meaning, earlier = (
        verdict_sentence(facts.verdict, facts.basis),
        facts.outcome == "erased-earlier",
    )
    return VerdictCard(name, facts.verdict, HEADLINES[facts.verdict], meaning, _EARLIER * earlier)


def _request_facts(facts: Certificate) -> Facts:
    wish = f"Remove from the model {facts.extent}."
    wish += " A group is all samples of one subject, such as a person." * ("group" in facts.scopes)
    if facts.unheld and facts.outcome != "not-held":
        wish += f" No site holds {facts.unheld:,} of those named."
    due = f", due {moment(facts.due)}" if facts.due else ""
    items = [("Ticket", facts.ticket or "None was given."), ("Request", wish)]
    return Facts("What was asked", [*items, ("Received", moment(facts.received) + due)])


def _method_facts(facts: Certificate) -> Facts:
    if facts.method is None:
        done = f"Every site ({facts.searched or 0:,}), for the id in any spelling."
        items = [("Searched", done), ("The model", "It was not changed for this ticket.")]
        gone = [("Former sites", "All data of the sites that have left is erased.")]
        return Facts("What was done", items + gone * bool(facts.erasures))
    descent = "By the records, the model in use derives from no model that this data trained."
    if facts.in_ancestry:
        descent = "The model in use derives from one that this data trained."
    applied = moment(facts.applied or "The time was not recorded.")
    items = [
        ("Method", method_sentence(facts.method, facts.is_built_in)),
        ("Applied", f"{applied}, as request {facts.request}"),
        ("Since then", f"This federation leaves the data out of its training. {descent}"),
    ]
    return Facts("What was done", items)


def _purge_facts(purge: PurgeFacts) -> Facts:
    title = "What fu-flower deleted"
    if not purge.finished:
        return Facts(title, [("Not yet", "Earlier models and other copies may still exist.")])
    erased = ", ".join(tally(purge.erased))
    server = f"{erased or 'nothing was left'}.".capitalize()
    server += " Its cache of working copies was emptied." * purge.cache_emptied
    sites = f"{purge.confirmed:,} of {purge.sites:,} have confirmed that they deleted the working "
    sites += "copies that fu-flower made of this data."
    if signed := len(purge.confirmations):
        sites += f" {signed:,} signed that, with a key that only the site has."
    sites += " The sites were simulated on the server." * (purge.database_scrubbed is None)
    items = [
        ("Deleted", moment(purge.finished)),
        ("On the server", server),
        ("At the sites", sites),
    ]
    if purge.database_scrubbed:
        items.append(("In transit", "The server keeps no message on its disk."))
    return Facts(title, items)


def _hash_facts(facts: Certificate) -> Facts:
    hashes = {"Before": facts.hash_before, "After": facts.hash_after}
    if facts.hash_before and facts.hash_before == facts.hash_after:
        why = " It already owed nothing to this data." * (facts.basis == "by-construction")
        hashes["After"] = f"The same.{why}"
    hashes["In use"] = None if facts.hash_current == facts.hash_after else facts.hash_current
    return Facts("The models' fingerprints (SHA-256)", [(k, v) for k, v in hashes.items() if v])


def _caveats(facts: Certificate) -> Caveats:
    if facts.purge is None:
        general = ["It says nothing of data that the sites hold for other purposes, or get later."]
        return Caveats("Limits", [], [], general, "")
    warnings = [*_model_warnings(facts), *_purge_warnings(facts.purge)]
    return Caveats("Limits", warnings, facts.limits, _GENERAL_CAVEATS, terms_in(facts.limits))


def _model_warnings(facts: Certificate) -> Iterator[str]:
    is_exact = facts.basis == "by-construction" and not facts.in_ancestry
    if facts.hash_current != facts.hash_after and not is_exact:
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
        yield "The server may have a store of old messages, which would hold earlier models."
    if purge.unsearched:
        yield f"The purge could not judge {counted(purge.unsearched, 'file')} of the operator's."
