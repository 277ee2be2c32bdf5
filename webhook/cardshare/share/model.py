"""The share: what one pod asks for, whichever dialect it was written in."""

from typing import NamedTuple

from cardshare.share.names import ORDINAL

WHOLE_CARD = 1000


class Share(NamedTuple):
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
        return self._replace(group=self.group.replace(ORDINAL, str(ordinal)))
