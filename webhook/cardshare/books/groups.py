"""Groups: who is in one, which cards it is on, and how much room its missing members need."""

from collections.abc import Iterable

from cardshare.admission.kinds import ordinals_of
from cardshare.books.allocation import Allocation
from cardshare.books.cards import Card
from cardshare.books.records import GroupKey, Pod
from cardshare.books.resources import Resources, immutable
from cardshare.k8s.objects import Json
from cardshare.settings import Settings
from cardshare.share.choices import MAX_LABEL_LENGTH
from cardshare.share.live import template_share
from cardshare.share.model import Share
from cardshare.share.names import ORDINAL

_MAX_DIGITS = 10


@immutable
class GroupPlan:
    """The replicas that a StatefulSet puts in groups. The group in `share` may hold `{ordinal}`."""

    uid: str
    namespace: str
    name: str
    share: Share
    ordinals: range
    created: str = ""

    @property
    def key(self) -> GroupKey:
        return GroupKey(self.namespace, self.share.group or "")

    def ordinals_in(self, group: str) -> range:
        """Return the replicas that belong to a group. They are computed, since there may be billions."""
        pattern = self.key.name
        if ORDINAL not in pattern:
            return self.ordinals if pattern == group else range(0)
        start = pattern.index(ORDINAL)
        width = (len(group) - len(pattern.replace(ORDINAL, ""))) // pattern.count(ORDINAL)
        digits = group[start : start + width]
        ordinal = parse_ordinal(digits)
        if ordinal is None or ordinal not in self.ordinals or pattern.replace(ORDINAL, digits) != group:
            return range(0)
        return range(ordinal, ordinal + 1)


@immutable
class Group:
    """The booked pods with one `shared_device` in one namespace, and the StatefulSets that plan them.

    `departed` is the last member to have left, for a short time after the group has become empty.
    """

    key: GroupKey
    members: tuple[Pod, ...] = ()
    plans: tuple[GroupPlan, ...] = ()
    departed: Pod | None = None

    @classmethod
    def of(
        cls, key: GroupKey, members: Iterable[Pod], plans: Iterable[GroupPlan], departed: Pod | None
    ) -> "Group":
        """Return a group that does not depend on the order in which its parts were seen."""
        in_order = tuple(sorted(members, key=lambda pod: (pod.terminating, pod.age)))
        by_age = tuple(sorted(plans, key=lambda plan: (plan.created, plan.name, plan.uid)))
        return cls(key, in_order, by_age, None if in_order else departed)

    @property
    def anchors(self) -> tuple[Pod, ...]:
        """Return the members that keep the group where it is. Deleting them lets it move."""
        return tuple(pod for pod in self.members if not pod.terminating)

    @property
    def anchor(self) -> Allocation | None:
        """Return the cards that every new member must go to, if any member is staying."""
        return self.members[0].allocation if self.members and not self.members[0].terminating else None

    @property
    def holder(self) -> Pod | None:
        """Return the member on whose cards the group's room is held: an anchor, or else one that leaves."""
        return self.members[0] if self.members else self.departed

    @property
    def priority(self) -> int:
        return max((pod.priority for pod in self.members or filter(None, [self.departed])), default=0)

    @property
    def age(self) -> tuple[str, GroupKey]:
        """Return the age of its oldest StatefulSet, which a restart of its pods does not change."""
        return (min((plan.created for plan in self.plans), default=""), self.key)

    @property
    def planned_count(self) -> int:
        return sum(len(plan.ordinals_in(self.key.name)) for plan in self.plans)

    def planned(self, card_mib: int) -> Resources:
        """Return the room of every planned member together, on a card of this size."""
        return Resources.total(
            Resources.of(plan.share, card_mib) * len(plan.ordinals_in(self.key.name)) for plan in self.plans
        )

    def headroom_on(self, card_mib: int) -> int:
        """Return the largest headroom among the planned members, on a card of this size."""
        return max((plan.share.headroom_on(card_mib) for plan in self.plans), default=0)

    def plan_for(self, pod_name: str) -> GroupPlan | None:
        """Return the plan that counts the pod of this name."""
        owner, _, suffix = pod_name.rpartition("-")
        ordinal = parse_ordinal(suffix)
        for plan in self.plans:
            if plan.name == owner and ordinal is not None and ordinal in plan.ordinals_in(self.key.name):
                return plan
        return None

    def present(self, pods: Iterable[Pod]) -> list[Pod]:
        """Return the members among these pods, and the replicas that join when they are replaced."""
        return [pod for pod in pods if pod.group == self.key or self._will_join(pod)]

    def missing_on(self, card: Card, pods: Iterable[Pod]) -> Resources:
        """Return what the plans need on a card beyond what the group's pods among `pods` have there.

        A Terminating member counts as present, because its successor inherits its room. A member that is
        about to be replaced by a larger one counts for what it has, and one that was shrunk for what it had.
        """
        if not self.plans:
            return Resources()
        counted = {
            pod.name: _largest_room(pod, card).within(Resources.of(plan.share, card.memory_mib))
            for pod in self.present(pods)
            if (plan := self.plan_for(pod.name))
        }
        return self.planned(card.memory_mib) - Resources.total(counted.values())

    def _will_join(self, pod: Pod) -> bool:
        plan = self.plan_for(pod.name) if pod.statefulset and pod.namespace == self.key.namespace else None
        return plan is not None and plan.uid == pod.statefulset


def _largest_room(pod: Pod, card: Card) -> Resources:
    room = pod.room_on(card)
    return room + (Resources.of(pod.first_share, card.memory_mib) - room) if pod.first_share else room


def parse_ordinal(text: str) -> int | None:
    """Return the number, if it is spelt as a StatefulSet spells it."""
    if text.isascii() and text.isdigit() and len(text) <= _MAX_DIGITS and str(int(text)) == text:
        return int(text)
    return None


def read_plan(statefulset: Json, settings: Settings) -> GroupPlan | None:
    """Return a StatefulSet's plan, or None if it plans no group."""
    metadata, ordinals = statefulset["metadata"], ordinals_of(statefulset)
    share = template_share(statefulset["spec"]["template"], settings)
    if share is None or share.group is None or not ordinals or "deletionTimestamp" in metadata:
        return None
    created = str(metadata.get("creationTimestamp") or "")
    return GroupPlan(metadata["uid"], metadata["namespace"], metadata["name"], share, ordinals, created)


def index_key(plan: GroupPlan) -> GroupKey:
    """Return where a plan is indexed: under its group or, with `{ordinal}`, under the text around that."""
    name = plan.key.name
    if ORDINAL not in name:
        return plan.key
    return GroupKey(plan.namespace, name.partition(ORDINAL)[0] + ORDINAL + name.rpartition(ORDINAL)[2])


def index_keys(key: GroupKey) -> set[GroupKey]:
    """Return every index key under which a plan for this group may stand."""
    digits = [position for position, char in enumerate(key.name[:MAX_LABEL_LENGTH]) if char.isdigit()]
    around = (
        key.name[:first] + ORDINAL + key.name[last + 1 :]
        for first in digits
        for last in digits
        if first <= last
    )
    return {key, *(GroupKey(key.namespace, name) for name in around)}
