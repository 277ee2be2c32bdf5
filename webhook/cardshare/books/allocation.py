"""What a pod was given, as opposed to the share that it asked for, and the annotations that record it."""

from functools import lru_cache
from sys import intern
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field, StrictInt, ValidationError

from cardshare.books.cards import Card, CardMiB, CardUuid
from cardshare.k8s.objects import Json, annotations_of
from cardshare.share import names
from cardshare.share.amounts import MAX_POD_CARDS
from cardshare.share.live import listed_cards
from cardshare.share.model import WHOLE_CARD, Share


class CardRef(NamedTuple):
    """A card, by its node's name and its UUID."""

    node: str
    card: str


class CardShare(NamedTuple):
    """What one card gives a pod. `memory_mib` is 0 if a percentage's amount was not recorded.

    `memory_mib` and `request` are booked, and the two limits book nothing. During a shrink, the agent
    enforces the lower amounts in `shrink_to_*`, and the larger ones stay booked until it has reported.
    """

    uuid: str
    memory_mib: int
    request: int = 0
    limit: int = WHOLE_CARD
    memory_limit_mib: int = 0
    shrink_to_mib: int | None = None
    shrink_to_request: int | None = None

    @classmethod
    def of(cls, share: Share, card: Card) -> "CardShare":
        """Return what the share comes to on this card."""
        most = share.limit_on(card.memory_mib) if share.borrows else 0
        return cls(card.uuid, share.memory_on(card.memory_mib), share.request, share.limit, most)

    @property
    def cap_mib(self) -> int:
        """Return the guaranteed memory that is in force."""
        return self.memory_mib if self.shrink_to_mib is None else min(self.shrink_to_mib, self.memory_mib)

    @property
    def request_in_force(self) -> int:
        return self.request if self.shrink_to_request is None else min(self.shrink_to_request, self.request)

    @property
    def most_mib(self) -> int:
        """Return the most memory that the pod may use, loans included."""
        return max(self.memory_limit_mib, self.cap_mib)

    @property
    def headroom_mib(self) -> int:
        return max(self.memory_limit_mib - self.memory_mib, 0)

    @property
    def is_shrinking(self) -> bool:
        return self.shrink_to_mib is not None or self.shrink_to_request is not None


class Allocation(NamedTuple):
    """A node, and a share of each of some of its cards.

    `revision` rises whenever a resize changes what the agent must enforce. `fraction` is the percentage that
    a resize has granted, and `fraction_limit` the one that the memory limit was granted as, in thousandths.
    """

    node: str
    cards: tuple[CardShare, ...]
    revision: int = 0
    fraction: int = 0
    fraction_limit: int = 0

    @property
    def uuids(self) -> tuple[str, ...]:
        return tuple(card.uuid for card in self.cards)

    def on(self, ref: CardRef) -> CardShare | None:
        """Return what this card gives, or None if it is not one of the allocation's."""
        if ref.node == self.node:
            for card in self.cards:
                if card.uuid == ref.card:
                    return card
        return None

    def granted(self, stated: Share) -> Share:
        """Return the share in force, given the one that the pod's resources state."""
        fraction, card = self.fraction if self.revision else stated.fraction, self.cards[0]
        return stated._replace(
            memory_mib=0 if fraction else card.cap_mib,
            memory_limit_mib=0 if fraction else card.memory_limit_mib,
            fraction=fraction,
            fraction_limit=self.fraction_limit,
            request=card.request_in_force,
            limit=card.limit,
        )


class PodHold(NamedTuple):
    """Room that is kept for a waiting pod, and the UIDs of the pods that are evicted to make that room."""

    allocation: Allocation
    victims: tuple[str, ...] = ()


_Thousandths = Annotated[StrictInt, Field(ge=0, le=WHOLE_CARD)]


class _StoredCard(BaseModel):
    """It has the fields of CardShare, in their order."""

    uuid: CardUuid
    memory_mib: CardMiB = Field(alias="memoryMiB")
    request: _Thousandths = Field(alias="timeMilli")
    limit: _Thousandths = Field(alias="timeLimitMilli")
    memory_limit_mib: CardMiB = Field(0, alias="memoryLimitMiB")
    shrink_to_mib: CardMiB | None = Field(None, alias="shrinkToMiB")
    shrink_to_request: _Thousandths | None = Field(None, alias="shrinkToTimeMilli")


class _Stored(BaseModel):
    version: Literal[1]
    node: str
    cards: list[_StoredCard] = Field(min_length=1, max_length=MAX_POD_CARDS, fail_fast=True)
    revision: StrictInt = Field(0, ge=0)
    fraction: _Thousandths = Field(0, alias="fractionMilli")
    fraction_limit: _Thousandths = Field(0, alias="limitFractionMilli")
    victims: tuple[str, ...] = Field((), fail_fast=True)


def encode_allocation(allocation: Allocation, victims: tuple[str, ...] = ()) -> str:
    """Return the value of the allocation annotation or, with a hold's victims, of the hold annotation."""
    cards = [_StoredCard.model_construct(**card._asdict()) for card in allocation.cards]
    stored = _Stored.model_construct(version=1, victims=victims, **{**allocation._asdict(), "cards": cards})
    return stored.model_dump_json(by_alias=True, exclude_defaults=True)


def read_hold(pod: Json) -> PodHold | None:
    """Return a waiting pod's hold. A damaged one holds nothing."""
    text = annotations_of(pod).get(names.HOLD)
    return _decode(text) if text else None


@lru_cache(maxsize=1024)
def allocation_from(
    node: str, listed: str, text: str | None, stated: Share, resized: bool
) -> tuple[Allocation, Share]:
    """Return a bound pod's allocation and the share in force, given its `cards` and allocation annotations.

    Until a pod is resized, its resources, which cannot change, state every amount but a percentage's. The
    `listed` cards stand in if the allocation is missing, and also if the two disagree, because the
    containers were given those cards. The cache serves the status updates that follow a binding closely.
    """
    uuids = listed_cards(listed)
    hold = _decode(text) if text and (resized or stated.fraction or not uuids) else None
    stored = {card.uuid: card for card in hold.allocation.cards} if hold else {}
    if hold and resized and stored.keys() == set(uuids or stored):
        return hold.allocation._replace(node=intern(node)), hold.allocation.granted(stated)
    amounts = (stated.request, stated.limit, stated.memory_limit_mib)
    cards = [
        stored[uuid]._replace(request=stated.request, limit=stated.limit)
        if uuid in stored and stated.fraction
        else CardShare(intern(uuid), stated.memory_mib, *amounts)
        for uuid in uuids or stored
    ]
    return Allocation(intern(node), tuple(cards), 0, 0, stated.fraction_limit), stated


def _decode(text: str) -> PodHold | None:
    try:
        stored = _Stored.model_validate_json(text)
    except ValidationError:
        return None
    cards = tuple(CardShare(*vars(card).values()) for card in stored.cards)
    allocation = Allocation(stored.node, cards, stored.revision, stored.fraction, stored.fraction_limit)
    return PodHold(allocation, stored.victims)
