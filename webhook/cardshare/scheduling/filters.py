"""Whether a pod fits a card. The extender, preemption, `why`, `status` and the forecast all run this list.

A filter returns None, or a Rejection with its own message and the pods in the way. For one card, the first
filter that rejects gives the main reason.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from cardshare.books.cards import CardState
from cardshare.books.quotas import Spent
from cardshare.books.records import Pod
from cardshare.books.usage import CardUsage
from cardshare.k8s.objects import quote
from cardshare.scheduling.demand import Demand
from cardshare.share.amounts import format_memory, format_memory_limit, format_mib, format_time
from cardshare.share.model import Share, selects


class Rejection(NamedTuple):
    """Why a card will not do. `message` completes "the card ...".

    The message goes into the pod's status, so it holds no amount that changes as pods come and go, and no
    name from another namespace. `at_most` is what the card could give instead, as a number and as text.
    """

    message: str
    pods: tuple[Pod, ...] = ()
    at_most: tuple[int, str] | None = None
    reason: str = ""


Check = Callable[[Demand, CardUsage], Rejection | None]


class Filter(NamedTuple):
    """`reason` is a metric label. `lasting` says that evicting pods would not change the verdict."""

    reason: str
    check: Check
    lasting: bool


TOO_SMALL = "card_too_small"
FILTERS: list[Filter] = []
_FOR_RESIZES: list[Filter] = []


def card_filter(reason: str, *, lasting: bool = False, resizes: bool = False) -> Callable[[Check], Check]:
    """Add the decorated function to the end of `FILTERS`. With `resizes`, it also judges a pod's growth."""

    def register(check: Check) -> Check:
        FILTERS.append(Filter(reason, check, lasting))
        if resizes:
            _FOR_RESIZES.append(FILTERS[-1])
        return check

    return register


def rejections(demand: Demand, card: CardUsage) -> Iterator[Rejection]:
    """Yield every reason why the card will not do, the main one first."""
    for reason, check, _ in _FOR_RESIZES if demand.resizes else FILTERS:
        if found := check(demand, card):
            yield Rejection(found.message, found.pods, found.at_most, reason)


def main_rejection(demand: Demand, card: CardUsage) -> Rejection | None:
    """Return the first of the card's rejections, or None if the pod fits it."""
    return next(rejections(demand, card), None)


def fits(demand: Demand, card: CardUsage) -> bool:
    return main_rejection(demand, card) is None


def could_fit(demand: Demand, card: CardUsage) -> bool:
    """Return whether the card passes the filters that evictions cannot help with."""
    filters = _FOR_RESIZES if demand.resizes else FILTERS
    return not any(check(demand, card) for _, check, lasting in filters if lasting)


@card_filter("unknown_plan", lasting=True)
def statefulset_is_known(demand: Demand, card: CardUsage) -> Rejection | None:
    return None if demand.plan_known else Rejection("is not tried while the pod's StatefulSet is missing")


@card_filter("group_elsewhere", lasting=True, resizes=True)
def is_the_groups_card(demand: Demand, card: CardUsage) -> Rejection | None:
    if demand.anchor is None or demand.anchor.on(card.ref):
        return None
    if demand.group is None:
        return Rejection("is not one of the pod's cards")
    return Rejection(f"is not the card of shared_device {quote(demand.share.group)}", demand.group.anchors)


@card_filter("group_count", lasting=True)
def count_is_the_groups(demand: Demand, card: CardUsage) -> Rejection | None:
    anchors = demand.group.anchors if demand.group else ()
    if not anchors or anchors[0].share.count == demand.share.count:
        return None
    counts = f"gpu_count {anchors[0].share.count}, not {demand.share.count}"
    return Rejection(f"has members of the group with {counts}", anchors)


@card_filter("whole_card_pod", lasting=True)
def has_no_whole_card_pod(demand: Demand, card: CardUsage) -> Rejection | None:
    return Rejection("is held by a whole-card pod") if card.card.state is CardState.WHOLE else None


@card_filter("unreserved", lasting=True)
def is_reserved(demand: Demand, card: CardUsage) -> Rejection | None:
    """One message for all the steps of a reservation saves the scheduler a status write at each."""
    if card.card.state not in (CardState.SHARED, CardState.WHOLE):
        return Rejection("is not reserved for shares yet")
    return None


@card_filter("card_fault", lasting=True)
def is_healthy(demand: Demand, card: CardUsage) -> Rejection | None:
    return Rejection(f"takes no new pods ({card.fault})") if card.fault else None


@card_filter("model", lasting=True)
def model_matches(demand: Demand, card: CardUsage) -> Rejection | None:
    if not demand.share.models or selects(demand.share.models, card.card.model):
        return None
    return Rejection(f"does not match gpu_model {quote(','.join(demand.share.models))}")


@card_filter("uuid", lasting=True)
def uuid_matches(demand: Demand, card: CardUsage) -> Rejection | None:
    if not demand.share.uuids or selects(demand.share.uuids, card.card.uuid):
        return None
    return Rejection(f"does not match gpu_uuid {quote(','.join(demand.share.uuids))}")


@card_filter(TOO_SMALL, lasting=True, resizes=True)
def is_large_enough(demand: Demand, card: CardUsage) -> Rejection | None:
    share, size = demand.share, card.card.memory_mib
    if share.memory_mib <= size >= share.memory_limit_mib:
        return None
    amount = _gpu_mem(share) if share.memory_mib > size else _gpu_mem_limit(share)
    return Rejection(f"is smaller than {amount}", (), (size, format_mib(size)))


@card_filter("quota", lasting=True, resizes=True)
def is_within_quota(demand: Demand, card: CardUsage) -> Rejection | None:
    """The API server has checked the pod's time and its percentage too, but it knows of no resize."""
    if not demand.quotas:
        return None
    share, room = demand.share, demand.room(card)
    in_force = has.granted(demand.pod.stated).fraction if (has := demand.pod.allocation) else 0
    fraction = (share.fraction - in_force) * share.count
    for quota, left in sorted(demand.quotas, key=lambda q: (q.left.memory_mib, q.quota.name)):
        exceeds = f"would exceed the ResourceQuota {quote(quota.name)} with"
        each, charge = left.memory_mib // share.count, demand.charge(card, quota)
        if charge > each:
            amount = _gpu_mem(share) if room.memory_mib > each else _gpu_mem_limit(share)
            return Rejection(f"{exceeds} {amount}", (), _at_most(demand, card, each))
        if room.time > left.time:
            return Rejection(f"{exceeds} gpu_request {format_time(share.request)}")
        if fraction > left.fraction:
            return Rejection(f"{exceeds} {_gpu_mem(share)}")
    return None


@card_filter("memory", resizes=True)
def has_memory(demand: Demand, card: CardUsage) -> Rejection | None:
    share, size = demand.share, card.card.memory_mib
    if demand.room(card).memory_mib <= card.unbooked.memory_mib or share.memory_mib > size:
        return None
    free = demand.available(card).memory_mib
    return Rejection(
        f"has too little memory free for {_gpu_mem(share)}", card.pods, _at_most(demand, card, free)
    )


@card_filter("time", resizes=True)
def has_time(demand: Demand, card: CardUsage) -> Rejection | None:
    request = demand.share.request
    if not request or demand.room(card).time <= card.unbooked.time:
        return None
    free = demand.available(card).time + demand.has(card).request
    takers = tuple(pod for pod in card.pods if pod.room_on(card.card).time)
    message = f"has too little time free for gpu_request {format_time(request)}"
    return Rejection(message, takers, (free, format_time(free)))


@card_filter("headroom", resizes=True)
def leaves_the_largest_headroom(demand: Demand, card: CardUsage) -> Rejection | None:
    """Any one pod must be able to reach its limit while the others are within their guarantees."""
    share = demand.share
    if (
        not (card.headroom_mib or share.borrows or demand.group)
        or share.memory_limit_mib > card.card.memory_mib
    ):
        return None
    if demand.has_room(card) or not card.unbooked.covers(demand.room(card)):
        return None
    free = demand.available(card).memory_mib
    if share.borrows and demand.headroom(card) >= card.headroom_mib:
        message = f"has too little memory free for the pod to reach {_gpu_mem_limit(share)}"
    else:
        message = f"has too little memory free for {_gpu_mem(share)} beside what other pods may borrow"
    return Rejection(message, card.pods, _at_most(demand, card, free))


@card_filter("held", resizes=True)
def is_not_held(demand: Demand, card: CardUsage) -> Rejection | None:
    if not card.holds or not (holds := demand.holds_against(card)):
        return None
    short = demand.has_room(card) and not demand.has_room(card, holds)
    # A pod that waits for an empty card to start its affinity on must find that card empty.
    tags = {None, demand.share.affinity, *(pod.share.affinity for pod in card.pods)}
    if not short and (demand.resizes or all(hold.group or hold.pod.share.affinity in tags for hold in holds)):
        return None
    if group := next((hold.group for hold in holds if hold.group), None):
        members = tuple(pod for pod in card.pods if pod.group == group)
        return Rejection("has the room held for a group's missing pods", members)
    return Rejection("has the room held for another waiting pod", tuple(hold.pod for hold in holds))


@card_filter("not_offered_yet")
def passes_the_kubelets_count(demand: Demand, card: CardUsage) -> Rejection | None:
    """The kubelet counts a shrunk pod at its first size, and fails a new pod until the agent offers more."""
    if not card.host.unrequested or not demand.has_room(card):
        return None
    requests = Spent.of(demand.share).by_resource()
    if all(requests[name] <= max(left, 0) for name, left in card.host.unrequested):
        return None
    return Rejection("is on a node that does not yet offer the room that a shrunk pod has freed")


@card_filter("host_held")
def leaves_held_cpu_and_memory(demand: Demand, card: CardUsage) -> Rejection | None:
    """The scheduler knows nothing of holds, so it would give away the CPU that a preemption has freed."""
    if not card.host.waiting:
        return None
    ahead = [other for other in card.host.ahead_of(demand.pod) if any(other.host)]
    if not ahead or card.host.left_for(demand.pod).covers(demand.pod.host):
        return None
    return Rejection("is on a node whose CPU or memory is held for another waiting pod", tuple(ahead))


@card_filter("group_room")
def has_room_for_the_group(demand: Demand, card: CardUsage) -> Rejection | None:
    if not demand.starts_group:
        return None
    available, wanted = demand.available(card), demand.wanted(card)
    if available.covers(wanted) or not available.covers(demand.room(card)):
        return None
    return Rejection(f"lacks room for all of shared_device {quote(demand.share.group)} ({wanted})", card.pods)


@card_filter("anti_affinity")
def has_no_pod_with_the_anti_affinity(demand: Demand, card: CardUsage) -> Rejection | None:
    tag = demand.share.anti_affinity
    if tag and (same := tuple(pod for pod in demand.neighbours(card) if pod.share.anti_affinity == tag)):
        return Rejection(f"has a pod with sched_anti-affinity {quote(tag)}", same)
    return None


@card_filter("exclusion")
def has_only_pods_with_the_exclusion(demand: Demand, card: CardUsage) -> Rejection | None:
    tag = demand.share.exclusion
    if not (others := [pod for pod in demand.neighbours(card) if pod.share.exclusion != tag]):
        return None
    message = f"has a pod without sched_exclusion {quote(tag)}" if tag else "has a pod with a sched_exclusion"
    return Rejection(message, tuple(others))


@card_filter("affinity")
def is_empty_or_has_the_affinity(demand: Demand, card: CardUsage) -> Rejection | None:
    """A group's card needs no affinity, because its members have no other card to go to."""
    tag = demand.share.affinity
    pods = demand.neighbours(card) if tag and not demand.anchor else ()
    if not pods or any(pod.share.affinity == tag for pod in pods):
        return None
    return Rejection(f"is in use by pods without sched_affinity {quote(tag)}", pods)


@card_filter("pacing", resizes=True)
def keeps_unpaced_and_guaranteed_pods_apart(demand: Demand, card: CardUsage) -> Rejection | None:
    """An unpaced pod would take the time that a guaranteed one was promised."""
    if demand.resizes and not demand.room(card).time:
        return None
    share, neighbours = demand.share, demand.neighbours(card)
    if share.guaranteed and (unpaced := tuple(pod for pod in neighbours if not pod.share.paced)):
        return Rejection("has an unpaced pod, which would break the gpu_request", unpaced)
    if not share.paced and (assured := tuple(pod for pod in neighbours if pod.share.guaranteed)):
        return Rejection("has a pod with a gpu_request, which an unpaced pod would break", assured)
    return None


@card_filter("loan", lasting=True)
def spares_the_borrowers(demand: Demand, card: CardUsage) -> Rejection | None:
    if demand.on_a_detour and demand.recalls_a_loan(card):
        return Rejection("has lent the memory, so a free card is being reserved")
    return None


def _at_most(demand: Demand, card: CardUsage, free_mib: int) -> tuple[int, str]:
    most = free_mib + demand.has(card).memory_mib
    return most, format_mib(most)


def _gpu_mem(share: Share) -> str:
    return f"gpu_mem {format_memory(share)}"


def _gpu_mem_limit(share: Share) -> str:
    return f"gpu_mem_limit {format_memory_limit(share)}"
