"""The share: what one pod asks for, whichever dialect it was written in."""

from dataclasses import dataclass, replace

from cardshare.share.names import ORDINAL

WHOLE_CARD = 1000


@dataclass(frozen=True, slots=True)
class Share:
    """Memory is in MiB and time in thousandths of a card, because in floats 0.33 + 0.56 + 0.11 > 1."""

    memory_mib: int
    request: int = 0
    limit: int = WHOLE_CARD
    group: str | None = None
    affinity: str | None = None
    anti_affinity: str | None = None
    exclusion: str | None = None

    def for_ordinal(self, ordinal: int | str) -> "Share":
        """The share of one replica of a StatefulSet whose template asks for this one."""
        if self.group is None or ORDINAL not in self.group:
            return self
        return replace(self, group=self.group.replace(ORDINAL, str(ordinal)))
