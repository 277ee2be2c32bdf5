"""The books as they would be, for questions that start with "what if". The real books never change."""

from collections.abc import Iterable
from dataclasses import replace

from cardshare.placement.books import Books
from cardshare.placement.fit import Demand
from cardshare.placement.groups import Group, make_group
from cardshare.placement.records import GroupKey, Plan, Pod
from cardshare.placement.usage import CardUsage, card_usage


class Trial:
    """As if the pods in `gone` had left, and `plan` had replaced the StatefulSet of its name."""

    def __init__(self, books: Books, gone: Iterable[Pod] = (), plan: Plan | None = None) -> None:
        self._books = books
        self._plan = plan
        self._gone = {pod.uid: pod for pod in gone}
        self._vacated = {pod.place.node for pod in self._gone.values() if pod.place}
        self._joined: dict[GroupKey | None, list[Pod]] = {}

    def demand(self, pod: Pod) -> Demand:
        return Demand(pod, self.group(key) if (key := pod.group) else None)

    def group(self, key: GroupKey) -> Group:
        real, plan = self._books.group(key), self._plan
        members = [*self._staying(real.members), *self._joined.get(key, ())]
        plans = list(real.plans)
        if plan and plan.namespace == key.namespace:
            plans = [other for other in plans if other.name != plan.name]
            plans += [plan] if plan.ordinals_in(key.name) else []
        return make_group(key, members, plans)

    def card(self, card: CardUsage) -> CardUsage:
        """One of the real books' cards, as it would be."""
        replanned = self._plan and any(pod.share.group for pod in card.pods)
        if replanned or card.place.node in self._vacated:
            return self._with_pods(card, self._staying(card.pods))
        return card

    def book(self, pod: Pod, card: CardUsage) -> CardUsage:
        """Put a pod on one of this trial's cards, and return that card as it then is."""
        placed = replace(pod, place=card.place)
        self._joined.setdefault(pod.group, []).append(placed)
        return self._with_pods(card, [*card.pods, placed])

    def _staying(self, pods: Iterable[Pod]) -> list[Pod]:
        return [pod for pod in pods if pod.uid not in self._gone]

    def _with_pods(self, card: CardUsage, pods: list[Pod]) -> CardUsage:
        return card_usage(card.place, card.card, card.fault, tuple(pods), self.group)
