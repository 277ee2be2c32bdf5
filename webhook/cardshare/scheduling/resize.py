"""What to do about a running pod whose share has been changed. The extender, `why` and the dry run ask here.

A change is granted whole or not at all. What grows is booked before the agent enforces it, and what shrinks
stays booked until the agent has reported, so a cap is never above what is booked.
"""

from collections.abc import Iterator
from typing import NamedTuple

from cardshare.books.allocation import Allocation, CardShare
from cardshare.books.records import Pod, ResizeReason
from cardshare.books.reports import Report
from cardshare.books.usage import CardUsage
from cardshare.books.view import BooksView
from cardshare.scheduling.demand import Demand
from cardshare.scheduling.filters import TOO_SMALL, Rejection, rejections
from cardshare.share.amounts import format_mib

_OLD_HOOK = "the pod's hook is too old to follow a change; take the change back, or create the pod again"
_NO_CARDS = "the pod's node does not list all of the pod's cards"
_WITH_THE_AGENT = "the change is booked, and the node's agent has not yet put it in force"


class Resize(NamedTuple):
    """`allocation` is what to record on the pod now, if anything. With no `reason`, nothing is pending.

    The reason and the message are those of the pod's condition once that allocation is recorded.
    """

    allocation: Allocation | None = None
    reason: ResizeReason | None = None
    message: str = ""
    rejections: tuple[tuple[CardUsage, Rejection], ...] = ()


def judge_resize(books: BooksView, pod: Pod) -> Resize:
    """Return the next step for a bound pod. To try another change, pass its record with another `wanted`."""
    if pod.allocation is None:
        return Resize()
    released = _released(pod.allocation, pod.report)
    asking = pod.asking() if pod.wanted != pod.share else None
    verdict = _judge_change(books, asking, pod.allocation) if asking else _progress(released, pod.report)
    return (
        verdict if verdict.allocation or released == pod.allocation else verdict._replace(allocation=released)
    )


def to_assume(old: Allocation, new: Allocation) -> Allocation | None:
    """Return what to book while a grant is being written, which covers the pod whether or not that succeeds.

    A release needs nothing: it frees its room only once the watch shows it.
    """
    if new.revision == old.revision:
        return None
    cards = tuple(
        card._replace(memory_limit_mib=max(card.memory_limit_mib, before.memory_limit_mib))
        for before, card in zip(old.cards, new.cards, strict=True)
    )
    return new._replace(cards=cards)


def _judge_change(books: BooksView, asking: Pod, old: Allocation) -> Resize:
    if not asking.report.follows and asking.share != asking.stated:
        return Resize(None, ResizeReason.INFEASIBLE, _OLD_HOOK)
    cards = books.cards_of(old)
    if len(cards) != asking.share.count:
        return Resize(None, ResizeReason.DEFERRED, _NO_CARDS)
    demand = Demand(books, asking)
    found = tuple((card, rejection) for card in cards for rejection in rejections(demand, card))
    if not found:
        granted = _granted(old, asking, cards)
        return _progress(granted, asking.report)._replace(allocation=granted)
    card, main = next((pair for pair in found if pair[1].reason == TOO_SMALL), found[0])
    reason = ResizeReason.INFEASIBLE if main.reason == TOO_SMALL else ResizeReason.DEFERRED
    return Resize(None, reason, f"card {card.card.index} {main.message}", found)


def _granted(old: Allocation, asking: Pod, cards: list[CardUsage]) -> Allocation:
    """Return the next revision, which books the larger of each old and new amount."""
    share, given = asking.share, []
    for card in cards:
        has, new = asking.given(card.card), CardShare.of(share, card.card)
        given.append(
            new._replace(
                memory_mib=max(has.memory_mib, new.memory_mib),
                request=max(has.request, new.request),
                shrink_to_mib=new.memory_mib if new.memory_mib < has.memory_mib else None,
                shrink_to_request=new.request if new.request < has.request else None,
            )
        )
    return Allocation(old.node, tuple(given), old.revision + 1, share.fraction, share.fraction_limit)


def _released(allocation: Allocation, report: Report) -> Allocation:
    """Stop booking what a shrink has freed. A report on any other revision says nothing about this one."""

    def cards() -> Iterator[CardShare]:
        for card in allocation.cards:
            paced = card._replace(request=card.request_in_force, shrink_to_request=None)
            over = report.on(card.uuid).over_mib
            yield paced if over else paced._replace(memory_mib=card.cap_mib, shrink_to_mib=None)

    return allocation._replace(cards=tuple(cards())) if report.revision == allocation.revision else allocation


def _progress(allocation: Allocation, report: Report) -> Resize:
    if report.revision != allocation.revision:
        stuck = Resize(None, ResizeReason.INFEASIBLE, _OLD_HOOK)
        return Resize(None, ResizeReason.IN_PROGRESS, _WITH_THE_AGENT) if report.follows else stuck
    if card := next((card for card in allocation.cards if card.is_shrinking), None):
        message = (
            f"the pod uses more than its new {format_mib(card.cap_mib)}, "
            f"so {format_mib(card.memory_mib)} stay booked until it frees some"
        )
        return Resize(None, ResizeReason.IN_PROGRESS, message)
    return Resize()
