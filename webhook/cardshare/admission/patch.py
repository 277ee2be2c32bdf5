"""JSON Patch operations, written directly. A diff of two pods costs a thousand times more."""

from collections.abc import Sequence

from cardshare.share.objects import FieldPath, Json


def pointer(path: FieldPath) -> str:
    return "".join([f"/{_escaped(str(step))}" for step in path])


def _escaped(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")


class Patch(list[Json]):
    """Operations on a document. Methods take the mapping to edit, as it stands, and the pointer to it."""

    def put(self, at: str, value: object) -> None:
        self.append({"op": "add", "path": at, "value": value})

    def drop(self, at: str) -> None:
        self.append({"op": "remove", "path": at})

    def put_keys(self, parent: Json, at: str, name: str, values: dict[str, str]) -> None:
        """Sets keys of the mapping `parent[name]`, which may be absent."""
        if parent.get(name) is None:
            self.put(f"{at}/{name}", values)
            return
        for key, value in values.items():
            self.put(f"{at}/{name}/{_escaped(key)}", value)

    def settle(self, parent: Json, at: str, name: str, found: Sequence[int], wanted: Sequence[Json]) -> None:
        """Makes `wanted` our only entries in the list `parent[name]`, where ours are now at `found`.

        New entries go first, so that the user's own variables can refer to ours.
        """
        entries = parent.get(name)
        if not entries:
            if wanted:
                self.put(f"{at}/{name}", wanted)
            return
        missing = list(wanted)
        for index in reversed(found):
            if entries[index] in missing:
                missing.remove(entries[index])
            else:
                self.drop(f"{at}/{name}/{index}")
        for index, entry in enumerate(missing):
            self.append({"op": "add", "path": f"{at}/{name}/{index}", "value": entry})
