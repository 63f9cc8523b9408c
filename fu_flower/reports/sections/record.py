"""Builds the sections on the request's record, and on how to repeat the run."""

import shlex

from fu_flower.reports.blocks import Block, Command, Note, Section, Table
from fu_flower.reports.evidence import Evidence, Json
from fu_flower.reports.text import counted, listing, still_derived, tally
from fu_flower.requests.request import Request
from fu_flower.settings import Flat, Settings, as_flat, shapes_training

_LINE = 76


def record(evidence: Evidence) -> Section:
    """Return the section on who asked and when, what was done, and what remains."""
    request, receipt = evidence.request, evidence.receipt
    leavers = [c for c in evidence.status["clients"] if c["id"] in evidence.audit.leavers]
    who_left = [f"{c['id']} ({counted(c['examples'], 'example')})" for c in leavers]
    facts = {
        "Request": request["id"],
        "Ticket": request["ticket"],
        "Who left": listing(who_left, 100),
        "What was erased": evidence.audit.subject,
        "Their domains": listing(list(dict.fromkeys(d for c in leavers for d in c["domains"]))),
        "State": request["state"],
        "Recorded": request["received"],
        "Applied": request["applied"],
        "Method": request["method"],
        "Sites that were away": listing(request["away"]),
        "Model before": request["hash_before"],
        "Model after": request["hash_after"],
        "Current model": evidence.status["model_hash"],
        "Still derived from the leaver": still_derived(request, ", "),
    }
    blocks: list[Block] = [_facts("request", "The request", facts)]
    if receipt:
        blocks += _receipt(receipt)
    else:
        blocks.append(Note("The request has no receipt, since `fu purge` has not run.", "absent"))
    return Section("record", "The request's record", blocks)


def repeat(evidence: Evidence) -> Section:
    """Return the section with the commands, settings and versions that repeat the run."""
    requests = [r for r in evidence.run.requests if int(r.id) <= int(evidence.audit.request)]
    settings = (evidence.audit.settings or evidence.run.settings) | requests[-1].settings
    settings |= _targets(requests[-1]) | {"forget.method": _method(requests[-1])}
    lead = (
        "On the same kind of processor and with these versions, this should give the same weights."
    )
    if evidence.run.is_remote:
        lead = "This needs the same sites with the same data, the leaver among them."
    if evidence.audit.request != "1":
        lead = "This repeats the requests in turn. Add any `fu train` that ran between them."
    rows = [[key, _as_argument(value)] for key, value in settings.items()]
    blocks: list[Block] = [
        Note(lead),
        Command(_commands(requests, settings, evidence.first_rounds)),
        _facts("versions", "Versions", evidence.audit.versions),
        Table("settings", "All settings", ("Setting", "Value"), rows),
    ]
    return Section("repeat", "Repeating the run", blocks)


def training_settings(settings: Flat) -> Section:
    """Return the section with the settings of a run that has no audit."""
    hidden = {key: ["ID"] for key in ("forget.group", "forget.sample") if settings[key]}
    settings, columns = settings | hidden, ("Setting", "Value")
    rows = [[key, _as_argument(value)] for key, value in settings.items()]
    changed = {pair.partition("=")[0] for pair in _pairs(settings)}
    chosen = [row for row in rows if row[0] in changed]
    title = "Settings that differ from the defaults"
    first = Table("chosen-settings", title, columns, chosen, "facts")
    everything = Table("settings", "All settings", columns, rows)
    return Section("settings", "Settings", [first, everything])


def _receipt(receipt: Json) -> list[Block]:
    sites = receipt["sites"]
    confirmed = [site for site in sites if sites[site]]
    facts = {
        "Purged": receipt["purged"],
        "Erased": ", ".join(tally(receipt["erased"])),
        "Sites that confirmed": listing(confirmed) or "none",
        "Sites that have not": listing([site for site in sites if not sites[site]]),
        "No message on the SuperLink's disk": receipt["database_scrubbed"],
    }
    remains = Note("What remains after the purge", points=receipt.get("remains", ()))
    return [_facts("receipt", "The purge's receipt", facts), remains]


def _facts(name: str, title: str, facts: Json) -> Table:
    rows = [[what, value] for what, value in facts.items() if value]
    return Table(name, title, ("Item", "Value"), rows, "facts")


def _commands(requests: list[Request], settings: Flat, first_rounds: int | None) -> str:
    """Return one `fu run` for a first request, and each step for a later one."""
    first, *later = requests
    settings = settings | _targets(first) | {"forget.method": _method(first)}
    if first_rounds is not None:
        settings["train.rounds"] = first_rounds
    if not later:
        return _command("fu run --out again", _pairs(settings, first.method))
    lines = [_command("fu train --out again", _pairs(settings))]
    for request in requests:
        flags = [
            f"--{key.partition('.')[2]}={name}"
            for key, names in _targets(request).items()
            for name in (names if isinstance(names, list) else ())
        ] + ["--everywhere"] * request.everywhere
        pairs = [f"{key}={_as_argument(value)}" for key, value in request.settings.items()]
        lines.append(_command("fu forget again", [*flags, f"--method={_method(request)}", *pairs]))
    return "\n".join([*lines, "fu audit again"])


def _targets(request: Request) -> Flat:
    """Return the settings that name a request's targets. `ID` stands for ids, as none is kept."""
    hidden = {
        f"forget.{scope}": ["ID"] * (scope in request.scopes) for scope in ("group", "sample")
    }
    clients = [] if request.anywhere else request.holders
    named = {"forget.client": clients, "forget.class": request.named("class")}
    return named | hidden | {"forget.missing": False, "forget.everywhere": request.everywhere}


def _method(request: Request) -> str:
    """Return the name or import path that selects a request's method."""
    named = (request.source or request.method).partition("@")[0]
    return str(request.settings.get("forget.method", named))


def _pairs(settings: Flat, method: str = "") -> list[str]:
    """Return the core's settings that are not defaults, and the methods' options that count."""
    defaults = as_flat(Settings())

    def is_needed(key: str) -> bool:
        if key in defaults:
            return bool(settings[key] != defaults[key])
        return key.startswith(f"{method}.") or shapes_training(key)

    return [f"{key}={_as_argument(settings[key])}" for key in settings if is_needed(key)]


def _command(start: str, arguments: list[str]) -> str:
    lines = [start]
    for word in map(shlex.quote, arguments):
        if len(lines[-1]) + len(word) < _LINE:
            lines[-1] += f" {word}"
        else:
            lines.append(f"  {word}")
    return " \\\n".join(lines)


def _as_argument(value: object) -> str:
    """Return a setting's value as the command line takes it."""
    if isinstance(value, list):
        return ",".join(map(str, value))
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)
