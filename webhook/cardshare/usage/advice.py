"""What a pod should ask for instead. Each rule is one function, and is silent on too little evidence."""

import shlex
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from cardshare.books.allocation import CardShare
from cardshare.books.cards import MAX_CARD_MIB
from cardshare.books.records import Pod
from cardshare.k8s.quantity import round_up
from cardshare.share.amounts import format_mib, format_time
from cardshare.share.model import WHOLE_CARD
from cardshare.share.names import GPU_COUNT, GPU_LIMIT, GPU_MEM, GPU_MEM_LIMIT, GPU_REQUEST
from cardshare.usage.answers import Advice, Reason
from cardshare.usage.history import Figures

Number = TypeVar("Number", int, float)

SECONDS_TO_SHRINK = 3600
SECONDS_TO_GROW = 600
_HEADROOM = 1.25
_GROWTH = 1.5
_STEP_MIB, _STEP_MILLI = 256, 50
_LEAST_SAVING_MIB = 512
_OFTEN_MILLI = 250


class Evidence(NamedTuple):
    """A pod's share of one card, and its figures on each of its cards."""

    share: CardShare
    cards: Sequence[Figures]

    def most(self, read: Callable[[Figures], float | None]) -> float | None:
        """Return the largest value over the cards, or None if one of them is unknown."""
        return max(all_known(map(read, self.cards)), default=None)

    def least(self, read: Callable[[Figures], float | None]) -> float:
        """Return the smallest value over the cards, or 0 if one of them is unknown."""
        return min(all_known(map(read, self.cards)), default=0)


class _Finding(NamedTuple):
    reason: Reason
    message: str
    annotations: dict[str, str]


def all_known(values: Iterable[Number | None]) -> list[Number]:
    """Return the values, or none of them if one is unknown."""
    given = list(values)
    known = [value for value in given if value is not None]
    return known if len(known) == len(given) else []


def duration(seconds: float) -> str:
    """Return a length of time as kubectl writes an age."""
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{int(seconds // length)}{unit}"
    return f"{int(seconds)}s"


def _memory_values(share: CardShare, guarantee: int, limit: int) -> dict[str, str]:
    """Write the limit too if the pod has one, since the two must both be sizes."""
    values = {GPU_MEM: format_mib(guarantee), GPU_MEM_LIMIT: format_mib(max(limit, guarantee))}
    return values if limit > guarantee or share.most_mib > share.cap_mib else {GPU_MEM: values[GPU_MEM]}


def after_refusal(
    share: CardShare, card_mib: int | None, peak_mib: int, loan_was_refused: bool
) -> dict[str, str]:
    """Return the annotations to try after a refusal, or none if the pod may have the whole card already."""
    if loan_was_refused and share.most_mib > share.cap_mib:
        wanted = round_up(max(peak_mib, share.cap_mib) * _GROWTH, _STEP_MIB)
        return _memory_values(share, min(wanted, share.most_mib), share.most_mib)
    wanted = min(round_up(share.most_mib * _GROWTH, _STEP_MIB), card_mib or MAX_CARD_MIB)
    if wanted <= share.most_mib:
        return {}
    if share.most_mib > share.cap_mib:
        return _memory_values(share, share.cap_mib, wanted)
    return {GPU_MEM: "100%" if wanted == card_mib else format_mib(wanted)}


def _idle(seen: Evidence) -> _Finding | None:
    idle = seen.least(lambda card: card["idleSeconds"])
    if idle < SECONDS_TO_SHRINK:
        return None
    message = f"it has not used its card for {duration(idle)}; stop it or scale it to zero to free its share"
    return _Finding("idle", message, {})


def _new_refusals(card: Figures) -> int | None:
    return card.get("newRefusals", card["refusals"])


def _memory_short(seen: Evidence) -> _Finding | None:
    refusals, share = sum(_new_refusals(card) or 0 for card in seen.cards), seen.share
    if not refusals:
        return None
    loan_was_refused = any(card.get("newRefusedLoans") for card in seen.cards)
    card_mib, peak = seen.least(lambda card: card["cardMiB"]), seen.most(lambda card: card["peakMiB"])
    values = after_refusal(share, int(card_mib) or None, int(peak or 0), loan_was_refused)
    often = "once" if refusals == 1 else f"{refusals} times"
    if loan_was_refused:
        message = f"it was refused memory {often}, and its card had no more to lend"
    else:
        message = f"it hit its {cap_text(share)} {often}"
    if not values:
        message += f", which is the whole card; it needs a larger card, or more of them ({GPU_COUNT})"
    return _Finding("memory_short", message, values)


def cap_text(share: CardShare) -> str:
    return f"{'limit' if share.most_mib > share.cap_mib else 'cap'} of {format_mib(share.most_mib)}"


def _memory_fit(seen: Evidence) -> _Finding | None:
    """Guarantee what the pod usually has, and let it borrow its peaks. With no peak, nothing is known."""
    peak, observed = seen.most(lambda card: card["peakMiB"]), seen.least(lambda card: card["observedSeconds"])
    if not peak or observed < SECONDS_TO_SHRINK or seen.most(_new_refusals) != 0:
        return None
    share, usual = seen.share, min(seen.most(lambda card: card.get("usualMiB")) or peak, peak)
    cap, most = share.cap_mib, share.most_mib
    for_usual, for_peak = (min(round_up(each * _HEADROOM, _STEP_MIB), most) for each in (usual, peak))
    peaked = f"peaked at {format_mib(int(peak))}"
    usually = f"in {duration(observed)} it usually had {format_mib(int(usual))} or less"
    if usual > cap and for_usual > cap:
        message = f"{usually}, but only {format_mib(cap)} are guaranteed, and it can be evicted for the rest"
        return _Finding("memory_borrowed", message, _memory_values(share, for_usual, most))
    if usual <= min(peak, cap) / 2 and cap - for_usual >= _LEAST_SAVING_MIB and for_peak > for_usual:
        message = f"{usually}, and {peaked}; it can borrow its peaks, at the risk of a refusal or an eviction"
        return _Finding("memory_bursts", message, _memory_values(share, for_usual, for_peak))
    if peak <= cap / 2 and cap - for_peak >= _LEAST_SAVING_MIB:
        message = f"in {duration(observed)} its memory {peaked} of {format_mib(cap)}"
        return _Finding("memory_unused", message, _memory_values(share, for_peak, most if most > cap else 0))
    return None


def _time_short(seen: Evidence) -> _Finding | None:
    """The hook throttles a pod either at its own limit, or to give a neighbour its request."""
    throttled = seen.most(lambda card: card["meanThrottledMilli"])
    peak = seen.most(lambda card: card["peakMilli"])
    observed, share = seen.least(lambda card: card["timedSeconds"]), seen.share
    if throttled is None or peak is None or throttled < _OFTEN_MILLI or observed < SECONDS_TO_GROW:
        return None
    at_limit = share.limit < WHOLE_CARD and peak >= 0.8 * share.limit
    mean = seen.most(lambda card: card["meanMilli"]) or 0
    now = share.limit if at_limit else max(share.request_in_force, mean)
    wanted = min(round_up(max(now, 1) * _GROWTH, _STEP_MILLI), WHOLE_CARD if at_limit else share.limit)
    if not at_limit and wanted <= share.request_in_force:
        return None
    cause = f"at its limit of {format_time(share.limit)}" if at_limit else "for its neighbours"
    message = f"it was throttled {cause} for {throttled / WHOLE_CARD:.0%} of {duration(observed)}"
    key = GPU_LIMIT if at_limit else GPU_REQUEST
    return _Finding("time_short", message, {key: format_time(wanted)})


def _time_unused(seen: Evidence) -> _Finding | None:
    peak, observed = seen.most(lambda card: card["peakMilli"]), seen.least(lambda card: card["timedSeconds"])
    if not peak or observed < SECONDS_TO_SHRINK:
        return None
    request, enough = seen.share.request_in_force, round_up(peak * _HEADROOM, _STEP_MILLI)
    if peak > request / 2 or enough >= request:
        return None
    message = (
        f"in {duration(observed)} its busiest minute used {format_time(int(peak))} of the card, "
        f"and it requests {format_time(request)}"
    )
    return _Finding("time_unused", message, {GPU_REQUEST: format_time(enough)})


_RULES = (_idle, _memory_short, _memory_fit, _time_short, _time_unused)


def advise(seen: Evidence, pod: Pod) -> list[Advice]:
    """Return the advice of every rule that applies."""
    return [_advice(finding, pod) for rule in _RULES if (finding := rule(seen))]


def _advice(finding: _Finding, pod: Pod) -> Advice:
    reason, message, values = finding
    annotation, value = next(iter(values.items()), (None, None))
    words = ["kubectl", "annotate", "--overwrite", "-n", pod.namespace, "pod", pod.name]
    command = shlex.join([*words, *map("=".join, values.items())]) if values and pod.report.follows else None
    return Advice(
        reason=reason,
        message=message,
        annotation=annotation,
        value=value,
        annotations=values,
        command=command,
    )
