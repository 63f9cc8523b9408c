"""Comparing what a method needs with what the sites' policies allow, before it starts."""

from collections.abc import Collection

from fu_flower.federation import ClientRouter
from fu_flower.federation.disclosures import Disclosure
from fu_flower.settings import Settings
from fu_flower.strategies import Method
from fu_flower.utils.errors import BadInput
from fu_flower.utils.progress import log


def check_policies(method: type[Method], router: ClientRouter, sites: Collection[str]) -> None:
    """Raise BadInput if one of `sites` has said that it withholds what `method` needs."""
    if refusal := _withheld(method.disclosures, router, sites):
        raise BadInput(f"{method.name} needs {refusal}, or choose another method.")


def check_prepared(
    method: type[Method], settings: Settings, router: ClientRouter, sites: Collection[str]
) -> None:
    """Say before training what `method` will lack. It is an error for `forget.method` alone."""
    if method.name == settings.forget.method:
        check_policies(method, router, sites)
    elif refusal := _withheld(method.disclosures, router, sites):
        log.warning("%s will need %s.", method.name, refusal)
    if refusal := _withheld(method.prefers(settings), router, sites):
        log.warning("%s does better with %s.", method.name, refusal)


def _withheld(kinds: Collection[Disclosure], router: ClientRouter, sites: Collection[str]) -> str:
    for kind in sorted(kinds):
        if refusing := [site for site in sites if kind in router.withheld.get(site, ())]:
            return (
                f"{kind.words}, which the policy of {', '.join(refusing)} withholds. Ask for "
                f"`{kind} = true` in the node config there"
            )
    return ""
