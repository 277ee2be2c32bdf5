"""Bars, wrapped lines and amounts for the terminal. Colour only repeats what the characters say."""

import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich.text import Text

from cardshare.files.documents import printable
from cardshare.k8s.objects import Json
from cardshare.share.amounts import format_percent, format_time
from cardshare.share.model import WHOLE_CARD

STYLES = {"booked": "cyan", "held": "yellow", "free": "green"}
_BLOCKS = {"booked": "█", "held": "▒", "free": "·"}
_ASCII_BLOCKS = {"booked": "#", "held": "+", "free": "."}
_TAGS = {"affinity": "affinity", "antiAffinity": "anti-affinity", "exclusion": "exclusion"}
_SELECTIONS = {"models": "model", "uuids": "uuid"}
_BAR_CELLS = 20
_MOST_USERS = 10
_QUOTA_AMOUNTS: dict[str, tuple[str, Callable[[int], str]]] = {
    "memoryMiB": ("memory", "{} MiB".format),
    "timeMilli": ("time", format_time),
    "memoryFractionMilli": ("part", format_percent),
}
_OTHER_COUNT = "It counts waiting pods, and leaves out percentages, resizes and headroom."
_HOLDERS = {
    "free": "free for a whole-card pod or for shares",
    "reserved": "reserved for shares",
    "reserving": "being reserved for shares",
    "releasing": "going back to the device plugin",
    "whole": "held by a whole-card pod",
    "not-offered": "neither reserved nor held",
}


@dataclass(frozen=True)
class Layout:
    width: int = 80
    ascii_only: bool = False

    def lines(self, text: str, indent: int = 0, style: str = "", hang: int = 2) -> Iterator[Text]:
        """Any text, made harmless and wrapped between words, so that a name can still be copied."""
        safe = printable(text)
        for line in textwrap.wrap(
            safe.encode("ascii", "backslashreplace").decode() if self.ascii_only else safe,
            max(self.width, 40),
            initial_indent=" " * indent,
            subsequent_indent=" " * (indent + hang),
            break_long_words=False,
            break_on_hyphens=False,
        ):
            yield Text(line, style)

    def bar(self, amounts: Json, cells: int = _BAR_CELLS) -> Text:
        """Any amount above zero shows. Blank is room that takes no new pods."""
        parts = [amounts[state] for state in STYLES]
        widths = _apportion([*parts, max(amounts["total"] - sum(parts), 0)], cells)
        blocks = _ASCII_BLOCKS if self.ascii_only else _BLOCKS
        drawn = [(blocks[state] * width, STYLES[state]) for state, width in zip(STYLES, widths, strict=False)]
        return Text.assemble(*drawn, " " * widths[-1])

    def gauges(self, entry: Json) -> Iterator[Text]:
        """Draw the memory and the time of a card, or of many together."""
        memory, time = entry["memoryMiB"], entry["timeMilli"]
        shift, unit = (0, "MiB") if memory["total"] < 1_000_000 else (10, "GiB")
        rows = (
            ("memory", memory, {state: f"{memory[state] >> shift} {unit}" for state in STYLES}),
            ("time", time, {state: format_time(time[state]) for state in STYLES}),
        )
        for label, amounts, texts in rows:
            figures = [(f"{texts[s]:>11} {s}", STYLES[s] if amounts[s] else "dim") for s in STYLES]
            yield Text.assemble(f"  {label:<7}", self.bar(amounts), *figures)

    def card(self, node: str, card: Json) -> Iterator[Text]:
        title = f"{node} card {card['index']}"
        details = f"{card['model']}, {card['memoryMiB']['total']} MiB, {card['uuid'][:12]}"
        for line in self.lines(f"{title}  {details}"):
            line.highlight_words([title], "bold")
            yield line
        if card["fault"]:
            yield from self.lines(f"takes no new pods: {card['fault']}", 2, "red")
        if holder := card["holder"]:
            whom = f": {holder['pod']}" if holder["state"] == "whole" and holder["pod"] else ""
            yield from self.lines(_HOLDERS[holder["state"]] + whom, 2, "yellow" if whom else "dim")
        if not (holder and holder["state"] == "whole"):
            yield from self.gauges(card)
        if card["headroomMiB"] or card["borrowedMiB"]:
            yield from self.lines(
                f"{card['headroomMiB']} MiB is kept for loans, and {card['borrowedMiB']} MiB is borrowed now",
                2,
                "dim",
            )
        if card["untracedMiB"]:
            yield from self.lines(
                f"{card['untracedMiB']} MiB is in use by no pod, and is not offered", 2, "yellow"
            )

    def quota(self, quota: Json) -> Iterator[Text]:
        """Draw a ResourceQuota, and name its largest users."""
        scope = f", for pods with {quota['scope']}" if quota["scope"] else ""
        yield from self.lines(f"ResourceQuota {quota['name']}{scope}", style="bold")
        for key, (label, show) in _QUOTA_AMOUNTS.items():
            if amounts := quota[key]:
                bar = self.bar(
                    {"total": amounts["hard"], "booked": amounts["used"], "held": 0, "free": amounts["left"]}
                )
                figures = (
                    f"  {show(amounts['used'])} of {show(amounts['hard'])} used, {show(amounts['left'])} left"
                )
                yield Text.assemble(f"  {label:<7}", bar, figures)
                if amounts["requested"] != amounts["used"]:
                    yield from self.lines(
                        f"kubectl shows {show(amounts['requested'])} used. {_OTHER_COUNT}", 4, "dim", hang=0
                    )
        users = [f"{pod['name']} ({_use_text(pod)})" for pod in quota["pods"]]
        if users:
            more = f" and {len(users) - _MOST_USERS} more" if len(users) > _MOST_USERS else ""
            yield from self.lines(f"used by {', '.join(users[:_MOST_USERS])}{more}", 2)

    def pods(self, pods: Sequence[Json]) -> Iterator[Text]:
        width = min(max((len(full_name(pod)) for pod in pods), default=0), 36)
        for pod in pods:
            yield from self.lines(f"{full_name(pod):<{width}}  {share_text(pod)}", 2, hang=4)


def full_name(entry: Json) -> str:
    return f"{entry['namespace']}/{entry['name']}"


def room_text(entry: Json) -> str:
    time = f", time {format_time(entry['timeMilli'])}" if entry["timeMilli"] else ""
    memory = f"{entry['memoryMiB']} MiB"
    if percent := entry.get("memoryPercent"):
        memory = f"{percent:g}% ({memory})" if entry["memoryMiB"] else f"{percent:g}%"
    return f"{memory}{time}"


def share_text(pod: Json) -> str:
    if pod["whole"]:
        return counted(pod["count"], "whole card") + (
            f", priority {pod['priority']}" if pod["priority"] else ""
        )
    parts = [room_text(pod) + (f" on each of {pod['count']} cards" if pod["count"] > 1 else "")]
    if pod["memoryLimitMiB"] or pod["memoryLimitPercent"]:
        most = f"{pod['memoryLimitMiB']} MiB" if pod["memoryLimitMiB"] else f"{pod['memoryLimitPercent']:g}%"
        parts.append(f"up to {most}")
    if pod["borrowedMiB"]:
        parts.append(f"{pod['borrowedMiB']} MiB borrowed")
    if pod["timeLimitMilli"] < WHOLE_CARD:
        parts.append(f"limit {format_time(pod['timeLimitMilli'])}")
    if not pod["paced"] and pod["count"] == 1:
        parts.append("unpaced")
    parts += [f"{label} {','.join(pod[key])}" for key, label in _SELECTIONS.items() if pod[key]]
    if pod["priority"]:
        parts.append(f"priority {pod['priority']}")
    parts += [f"{label} {pod[key]}" for key, label in {"group": "group", **_TAGS}.items() if pod[key]]
    if pod["idleSince"]:
        parts.append(f"idle since {pod['idleSince']}")
    if pod["resizePending"]:
        parts.append(f"resize {pod['resizePending']}")
    return ", ".join(parts) + (" (terminating)" if pod["terminating"] else "")


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _use_text(pod: Json) -> str:
    if pod["waiting"]:
        return "waiting"
    return room_text(pod) + (f", headroom {pod['headroomMiB']} MiB" if pod["headroomMiB"] else "")


def _apportion(parts: Iterable[int], cells: int) -> list[int]:
    amounts = list(parts)
    total = sum(amounts) or 1
    widths = [max(round(amount * cells / total), 1) if amount else 0 for amount in amounts]
    widths[widths.index(max(widths)) if any(widths) else -1] += cells - sum(widths)
    return widths
