"""Smaller shares that a pod could ask for instead, and the annotations that say so."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from cardshare.books.quotas import Spent
from cardshare.books.records import Pod
from cardshare.books.usage import CardUsage, NodeUsage
from cardshare.explain.likeness import for_like_cards
from cardshare.scheduling.demand import Demand
from cardshare.scheduling.filters import rejections
from cardshare.share import names
from cardshare.share.amounts import format_memory, format_memory_limit, format_time
from cardshare.share.model import WHOLE_CARD, Share

_PERCENT = WHOLE_CARD // 100


def smaller_shares(demand: Demand, nodes: Sequence[NodeUsage], left: Spent) -> list[tuple[Share, str | None]]:
    """Return shares that may fit, each with the node to try, given what the quotas have `left` for the pod.

    Those that change the fewest keys come first, then those with the most memory, and then the most time.
    A share that is cut only to the quota has no node, since it may make room anywhere by preemption.
    """
    no_loans = Demand(demand.books, replace(demand.pod, share=_without_limit(demand.share)))
    offers: dict[tuple[Share, str | None], int] = {}

    def cuts(card: CardUsage) -> tuple[Share, Share]:
        within_quota = _cut_to_quota(demand, card, left)
        return within_quota, _cut_to_card(demand, no_loans, card, within_quota)

    for card, (within_quota, fitting) in for_like_cards(demand, nodes, cuts):
        if card.open and (not demand.anchor or demand.anchor.on(card.ref)):
            offers[within_quota, None] = within_quota.memory_on(card.card.memory_mib)
            offers[fitting, card.ref.node] = fitting.memory_on(card.card.memory_mib)
    changes = {share: len(changed_annotations(demand.pod, share)) for share in {share for share, _ in offers}}
    usable_mib = min(demand.share.memory_mib or 1 << 30, demand.books.settings.least_context_mib + 1)
    if has := demand.pod.allocation:
        changes[has.granted(demand.pod.stated)] = 0  # That would only take the change back.
    usable = (offer for offer, mib in offers.items() if mib >= usable_mib and changes[offer[0]])
    return sorted(
        usable,
        key=lambda offer: (changes[offer[0]], -offers[offer], -offer[0].request, -offer[0].memory_limit_mib),
    )


def fewer_cards(demand: Demand) -> Iterator[Share]:
    """Yield the share with its group's number of cards, or else with fewer and fewer."""
    counts = (
        [demand.group.anchors[0].share.count]
        if demand.group and demand.anchor
        else range(demand.share.count - 1, 0, -1)
    )
    # With one card, a pod is paced unless it says otherwise.
    return (demand.share._replace(count=n, paced=n == 1) for n in counts if n != demand.share.count)


def changed_annotations(pod: Pod, new: Share) -> dict[str, str | None]:
    """Return the annotations to set, with None for one to remove."""
    before, after = _annotations(pod.share), _annotations(new)
    # A limit that equals gpu_mem is no part of the share, but would become headroom if it stayed.
    if pod.spec.states_limit and before[names.GPU_MEM] != after[names.GPU_MEM]:
        before[names.GPU_MEM_LIMIT] = format_memory_limit(pod.share)
    return {key: value for key, value in after.items() if value != before[key]}


def _cut_to_quota(demand: Demand, card: CardUsage, left: Spent) -> Share:
    share, has = demand.share, demand.has(card)
    most_mib = left.memory_mib // share.count + has.memory_mib
    in_force = has.memory_mib * WHOLE_CARD // max(card.card.memory_mib, 1)
    share = share.with_memory(share.memory_mib, min(share.fraction, left.fraction // share.count + in_force))
    return _within(
        demand, card, share, most_mib, most_mib + has.headroom_mib, left.time // share.count + has.request
    )


def _cut_to_card(demand: Demand, no_loans: Demand, card: CardUsage, share: Share) -> Share:
    """Return the share less what the card cannot give. It never takes on another pod's exclusion tag."""
    plan, has = demand.plan if demand.starts_group else None, demand.has(card)
    copies = len(plan.ordinals_in(share.group or "")) if plan else 1
    others = demand.wanted(card) - demand.room(card) * copies
    spare = no_loans.available(card) - others
    most_mib = spare.memory_mib // copies + has.memory_mib
    unbooked = card.unbooked.memory_mib - others.memory_mib + has.memory_mib
    unbooked -= sum(hold.room.memory_mib for hold in demand.holds_against(card))
    limit_mib = unbooked - min(share.memory_on(card.card.memory_mib), most_mib) * (copies - 1)
    reasons = {rejection.reason for rejection in rejections(demand, card)}
    time = 0 if "pacing" in reasons else spare.time // copies + has.request
    return _within(demand, card, share, most_mib, limit_mib, time)._replace(
        paced=share.paced or ("pacing" in reasons and share.count == 1 and not demand.resizes),
        models=() if "model" in reasons else share.models,
        uuids=() if "uuid" in reasons else share.uuids,
        affinity=None if "affinity" in reasons else share.affinity,
        anti_affinity=None if "anti_affinity" in reasons else share.anti_affinity,
        exclusion=None if "exclusion" in reasons else share.exclusion,
    )


def _within(demand: Demand, card: CardUsage, share: Share, most_mib: int, limit_mib: int, time: int) -> Share:
    """Lower each amount that is too large to a whole unit of memory, or to a whole percentage."""
    size, unit = max(card.card.memory_mib, 1), demand.books.settings.memory_unit_mib

    def cut(mib: int, fraction: int, most: int) -> tuple[int, int]:
        most = max(most, 0)
        fits = size * fraction // WHOLE_CARD <= most
        return (
            mib if mib <= most else most // unit * unit,
            fraction if fits else most * 100 // size * _PERCENT,
        )

    limit, fraction_limit = cut(share.memory_limit_mib, share.fraction_limit, limit_mib)
    limited = share._replace(
        request=min(share.request, time), memory_limit_mib=limit, fraction_limit=fraction_limit
    )
    return limited.with_memory(*cut(share.memory_mib, share.fraction, most_mib))


def _without_limit(share: Share) -> Share:
    return share._replace(memory_limit_mib=0, fraction_limit=0)


def _annotations(share: Share) -> dict[str, str | None]:
    return {
        names.GPU_MEM: format_memory(share),
        names.GPU_MEM_LIMIT: format_memory_limit(share) if share.borrows else None,
        names.GPU_REQUEST: format_time(share.request),
        names.GPU_LIMIT: format_time(share.limit),
        names.GPU_COUNT: str(share.count),
        names.GPU_MODEL: ",".join(share.models) or None,
        names.GPU_UUID: ",".join(share.uuids) or None,
        names.PACING: "none" if share.count == 1 and not share.paced else None,
        names.AFFINITY: share.affinity,
        names.ANTI_AFFINITY: share.anti_affinity,
        names.EXCLUSION: share.exclusion,
    }
