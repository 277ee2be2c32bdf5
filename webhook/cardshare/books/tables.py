"""The tables in which the books keep their records."""

from collections.abc import Hashable
from typing import TypeVar

from cardshare.books.allocation import PodHold
from cardshare.books.budgets import Budget
from cardshare.books.groups import GroupPlan
from cardshare.books.quotas import Quota
from cardshare.books.records import GroupKey, Node, OtherPod, Pod

Key = TypeVar("Key", bound=Hashable)
Record = TypeVar("Record")


class Index(dict[Key, dict[Hashable, Record]]):
    """Maps a key to records, each under its own ID. A key with no records takes no memory."""

    def of(self, key: Key) -> list[Record]:
        return list(records.values()) if (records := self.get(key)) else []

    def put(self, key: Key, uid: Hashable, record: Record) -> None:
        if records := self.get(key):
            records[uid] = record
        else:
            self[key] = {uid: record}

    def drop(self, key: Key, uid: Hashable) -> None:
        if records := self.get(key):
            records.pop(uid, None)
            if not records:
                del self[key]


class Tally(dict[Key, int]):
    """Counts things, and forgets those of which none is left."""

    def change(self, key: Key, by: int) -> None:
        if number := self.get(key, 0) + by:
            self[key] = number
        else:
            del self[key]


class HoldTable:
    """Both mappings are by the pod's UID. In `unwritten`, None says that the annotation's hold has ended."""

    def __init__(self) -> None:
        self.in_force: dict[str, PodHold] = {}
        self.unwritten: dict[str, PodHold | None] = {}
        self._on_node = Index[str, str]()

    def on(self, node: str) -> list[str]:
        """Return the UIDs of the pods with a hold on the node."""
        return self._on_node.of(node)

    def decide(self, pod: Pod, hold: PodHold | None) -> bool:
        """Note the hold that the pod is to have, and return whether that is a change."""
        if hold == self.unwritten.get(pod.uid, pod.hold):
            return False
        self.unwritten[pod.uid] = hold
        return True

    def apply(self, pod: Pod) -> PodHold | None:
        """Put the pod's hold in force and return it. A pod behind a scheduling gate holds nothing."""
        if self.unwritten.get(pod.uid) == pod.hold:
            self.unwritten.pop(pod.uid, None)
        hold = self.unwritten.get(pod.uid, pod.hold)
        if hold is None or pod.spec.gates:
            return None
        self.in_force[pod.uid] = hold
        self._on_node.put(hold.allocation.node, pod.uid, pod.uid)
        return hold

    def release(self, pod: Pod) -> PodHold | None:
        """Take the pod's hold out of force and return it."""
        if hold := self.in_force.pop(pod.uid, None):
            self._on_node.drop(hold.allocation.node, pod.uid)
        return hold


class Tables:
    """What the cluster really has. Only `Books` writes here, and its snapshots read the same tables.

    `departed` has each empty group's last member, and the time until which the group keeps its cards.
    `detours` are the UIDs of the pods that wait for a free card, so that no borrower has to give way.
    """

    def __init__(self) -> None:
        self.revision = 0
        self.waiting: dict[str, Pod] = {}
        self.booked: dict[str, Pod] = {}
        self.waiting_whole: dict[str, Pod] = {}
        self.resizing: dict[str, Pod] = {}
        self.others: dict[str, OtherPod] = {}
        self.nodes: dict[str, Node] = {}
        self.statefulsets: dict[str, GroupPlan | None] = {}
        self.holds = HoldTable()
        self.detours: set[str] = set()
        self.departed: dict[GroupKey, tuple[Pod, float]] = {}
        self.quotas = Index[str, Quota]()
        self.budgets = Index[str, Budget]()
        self.priorities = Tally[int]()
        self.displaced = Tally[str]()
