"""A node's cards, and the versioned Node annotation in which the agent publishes them."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass

INVENTORY_VERSION = 1
MAX_CARDS = 256
MAX_CARD_MIB = 1 << 24
MAX_TEXT = 200

# A UUID ends up in a comma-separated annotation, an environment variable and a file name.
_UUID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,95}")


class InventoryError(ValueError):
    """The annotation is not a list of cards that this version can read."""


@dataclass(frozen=True, slots=True)
class Card:
    """One physical GPU. `fault` says why it takes no new pods; a healthy card has none."""

    uuid: str
    index: int
    model: str
    memory_mib: int
    fault: str | None = None


def encode_cards(cards: Iterable[Card]) -> str:
    """The annotation's value. Equal cards give equal text, so an unchanged node needs no write."""
    entries = [_entry(card) for card in sorted(cards, key=lambda card: card.index)]
    return json.dumps({"version": INVENTORY_VERSION, "cards": entries}, separators=(",", ":"))


def decode_cards(text: str) -> tuple[Card, ...]:
    """The cards in an annotation. Unknown keys are ignored, so a newer agent may add some."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        raise InventoryError("it is not JSON") from None
    if not isinstance(document, dict):
        raise InventoryError("it is not a JSON object")
    version = document.get("version")
    if type(version) is not int or version != INVENTORY_VERSION:
        raise InventoryError(f"its version is not {INVENTORY_VERSION}")
    entries = document.get("cards")
    if not isinstance(entries, list) or len(entries) > MAX_CARDS:
        raise InventoryError(f"cards is not a list of at most {MAX_CARDS}")
    cards = tuple(_card(entry) for entry in entries)
    if len({card.uuid for card in cards}) < len(cards):
        raise InventoryError("it lists a card twice")
    return cards


def _entry(card: Card) -> dict[str, object]:
    entry: dict[str, object] = {
        "uuid": card.uuid,
        "index": card.index,
        "model": card.model,
        "memoryMiB": card.memory_mib,
    }
    if card.fault:
        entry["fault"] = card.fault
    return entry


def _card(entry: object) -> Card:
    if not isinstance(entry, dict):
        raise InventoryError("a card is not a JSON object")
    uuid = entry.get("uuid")
    if not isinstance(uuid, str) or not _UUID.fullmatch(uuid):
        raise InventoryError("a card has no valid uuid")
    return Card(
        uuid=uuid,
        index=_whole("index", entry.get("index"), MAX_CARDS),
        model=_text("model", entry.get("model")),
        memory_mib=_whole("memoryMiB", entry.get("memoryMiB"), MAX_CARD_MIB),
        fault=_text("fault", entry.get("fault") or "") or None,
    )


def _whole(key: str, value: object, most: int) -> int:
    if type(value) is not int or not 0 <= value <= most:
        raise InventoryError(f"a card's {key} is not a whole number from 0 to {most}")
    return value


def _text(key: str, value: object) -> str:
    """Short and printable, because it is repeated in events and on terminals."""
    if not isinstance(value, str):
        raise InventoryError(f"a card's {key} is not text")
    return "".join(char if char.isprintable() else " " for char in value[:MAX_TEXT])
