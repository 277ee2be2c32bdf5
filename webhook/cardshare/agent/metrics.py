"""The agent's metrics, worked out at each scrape, so that a series goes with its card or pod."""

from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from cardshare.agent.activity import Activity, Track
from cardshare.agent.evictions import Evictor
from cardshare.agent.health import cordon_entries, cordon_names
from cardshare.agent.inventory import Inventory
from cardshare.agent.memory import Memory
from cardshare.agent.publish import booked_by_card
from cardshare.agent.view import NodeView
from cardshare.agent.volumes import Volumes
from cardshare.books.allocation import CardShare
from cardshare.k8s.quantity import MIB
from cardshare.share.model import WHOLE_CARD
from cardshare.usage.governor import Cause

Values = dict[str, float | None]
Row = tuple[list[str], Values]

_CARD = {
    "memory_bytes": "Memory that can be booked: the card's total less what the driver keeps.",
    "booked_memory_bytes": "The sum of what its pods have booked.",
    "used_memory_bytes": "Memory in use, by the driver's count.",
    "borrowed_memory_bytes": "Memory that its pods use above what they have booked.",
    "lendable_memory_bytes": "Unbooked memory that nobody uses.",
    "untraced_memory_bytes": "Memory in use that belongs to none of its share pods.",
    "booked_time_ratio": "The sum of its pods' gpu_request.",
    "healthy": "1 if the card takes new pods.",
    "faulty": "1 if the card takes no new pods, and was not closed on purpose.",
}
_EVICTIONS = {"evictions_total": "Pods that were evicted for the card's memory."}
_POD = {
    "booked_memory_bytes": "The pod's gpu_mem, or the larger amount until a shrink has ended.",
    "memory_limit_bytes": "The pod's gpu_mem_limit, or else its gpu_mem.",
    "used_memory_bytes": "Memory in use, with the context overhead and what the hook has missed.",
    "borrowed_memory_bytes": "Memory in use above what is booked.",
    "missed_memory_bytes": "Memory that the driver shows for the pod, and the hook has not counted.",
    "peak_memory_bytes": "The most memory that the pod has had in use.",
    "booked_card_seconds_total": "Time booked, weighted by the pod's part of the card.",
    "borrowed_card_seconds_total": "Time, weighted by the part of the card's memory that the pod borrowed.",
    "used_card_seconds_total": "Time for which the card has run the pod's work.",
    "borrowed_time_seconds_total": "The part of that time that was above the pod's gpu_request.",
    "idle_seconds": "Time since the pod last used the card.",
    "booked_time_ratio": "The pod's gpu_request.",
    "time_limit_ratio": "The pod's gpu_limit.",
    "refused_allocations_total": "Allocations that the hook refused at the cap.",
    "loans_total": "Times that the agent raised the pod's cap when it asked.",
    "refused_loans_total": "Times that the pod asked, and its card had too little to lend.",
    "throttled_seconds_total": "Time that the hook has throttled the pod's work.",
    "hook_loaded": "1 once a process of the pod has used the card under the hook.",
    "unhooked": "1 while the pod has memory on the card, and no process has used it under the hook.",
}


@dataclass(eq=False)
class AgentMetrics(Collector):
    _view: NodeView
    _inventory: Inventory
    _volumes: Volumes
    _memory: Memory
    _evictor: Evictor
    _activity: Activity

    def collect(self) -> Iterator[Metric]:
        models = {card.uuid: card.model for card in self._inventory.cards or ()}
        evictions: list[Row] = [
            ([uuid, model, cause], {"evictions_total": self._evictor.counts[uuid, cause]})
            for uuid, model in models.items()
            for cause in Cause
        ]
        yield from _families("cardshare_card_", _CARD, ["card", "model"], list(self._card_rows()))
        yield from _families("cardshare_card_", _EVICTIONS, ["card", "model", "cause"], evictions)
        yield from pod_families(list(self._pod_rows(models)))

    def _card_rows(self) -> Iterator[Row]:
        booked, memory = booked_by_card(self._view.pods.values()), self._memory
        used = self._inventory.reading.used_bytes if self._inventory.reading else {}
        cordoned = cordon_entries(self._view.node) if self._view.node else set()
        for card in self._inventory.cards or ():
            lendable = memory.lendable_mib.get(card.uuid)
            values: Values = {
                "memory_bytes": card.memory_mib * MIB,
                "booked_memory_bytes": booked[card.uuid].memory_mib * MIB,
                "used_memory_bytes": used.get(card.uuid),
                "borrowed_memory_bytes": sum(each.state.borrowed for each in memory.portions(card.uuid))
                * MIB,
                "lendable_memory_bytes": None if lendable is None else lendable * MIB,
                "untraced_memory_bytes": memory.untraced[card.uuid].amount if card.uuid in used else None,
                "booked_time_ratio": booked[card.uuid].time / WHOLE_CARD,
                "healthy": card.fault is None,
                "faulty": bool(card.fault and card.fault.needs_repair and not cordoned & cordon_names(card)),
            }
            yield [card.uuid, card.model], values

    def _pod_rows(self, models: dict[str, str]) -> Iterator[Row]:
        tracks = self._activity.tracks
        for pod in self._view.shares.values():
            for share in pod.cards:
                values = (
                    _booked(share)
                    | self._governed(pod.uid, share)
                    | _sampled(tracks.get((pod.uid, share.uuid)))
                )
                yield [pod.namespace, pod.name, share.uuid, models.get(share.uuid, ""), "share"], values
        yield from (
            track_row(each, models.get(each.share.uuid, "")) for each in tracks.values() if each.whole
        )

    def _governed(self, uid: str, share: CardShare) -> Values:
        portion, usage = self._memory.portion(uid, share.uuid), self._volumes.usage(uid, share.uuid)
        if not (portion and usage):
            return {}
        return _used(share, usage.used_bytes + portion.missed.amount) | {
            "missed_memory_bytes": portion.missed.amount if portion.is_traced else None,
            "refused_allocations_total": usage.refusals,
            "loans_total": portion.loans,
            "refused_loans_total": portion.refused_loans,
            "throttled_seconds_total": usage.throttled_seconds,
            "hook_loaded": usage.loaded,
            "unhooked": portion.is_unhooked if portion.is_traced else None,
        }


def pod_families(rows: list[Row]) -> Iterator[Metric]:
    return _families("cardshare_pod_", _POD, ["namespace", "pod", "card", "model", "kind"], rows)


def track_row(track: Track, model: str) -> Row:
    """Return the figures of a pod whose memory nothing governs, so that only its samples are known."""
    share = track.share
    labels = [track.namespace, track.name, share.uuid, model, "whole" if track.whole else "share"]
    return labels, _booked(share) | _used(share, track.history.last.used_bytes) | _sampled(track)


def _booked(share: CardShare) -> Values:
    return {
        "booked_memory_bytes": share.memory_mib * MIB,
        "memory_limit_bytes": share.most_mib * MIB,
        "booked_time_ratio": share.request / WHOLE_CARD,
        "time_limit_ratio": share.limit / WHOLE_CARD,
    }


def _used(share: CardShare, used: int | None) -> Values:
    borrowed = None if used is None else max(used - share.memory_mib * MIB, 0)
    return {"used_memory_bytes": used, "borrowed_memory_bytes": borrowed}


def _sampled(track: Track | None) -> Values:
    if track is None:
        return {}
    return {
        "peak_memory_bytes": track.history.peak_bytes,
        "booked_card_seconds_total": track.booked_seconds,
        "borrowed_card_seconds_total": track.borrowed_seconds,
        "used_card_seconds_total": track.history.busy_seconds,
        "borrowed_time_seconds_total": None if track.history.busy_seconds is None else track.borrowed_time,
        "idle_seconds": track.history.idle_seconds,
    }


def _families(prefix: str, meanings: dict[str, str], labels: list[str], rows: list[Row]) -> Iterator[Metric]:
    """A value that is not known is left out, never given as 0."""
    for name, meaning in meanings.items():
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(prefix + name, meaning, labels=labels)
        for label_values, values in rows:
            if (value := values.get(name)) is not None:
                family.add_metric(label_values, value)
        yield family
