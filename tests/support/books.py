"""Objects as the API server holds them, and books filled from those, for tests with no cluster."""

from cardshare.placement.books import Books
from cardshare.placement.cards import Card, encode_cards
from cardshare.placement.fit import choose_card, demand_of, fitting_nodes
from cardshare.settings import Settings
from cardshare.share import names
from cardshare.share.amounts import format_time
from tests.support.pods import container, pod, workload


def live_node(name, *sizes, faults=None):
    """`live_node("a", 8192, 8192)` has the cards a-0 and a-1. `faults` is by index."""
    cards = [Card(f"{name}-{i}", i, "Test", mib, (faults or {}).get(i)) for i, mib in enumerate(sizes)]
    return {"metadata": {"name": name, "uid": name, "annotations": {names.INVENTORY: encode_cards(cards)}}}


def live_pod(name, mib, time=0, *, card=None, namespace="team", owner=None, terminating=False, **keys):
    """An injected pod, whose UID is its name. With `card`, such as "a-0", it is bound to that card's node."""
    limits = {names.MEMORY_RESOURCE: str(mib), names.COMPUTE_RESOURCE: str(time)}
    obj = pod(name, containers=[container(limits=limits)], gpu_mem=f"{mib}Mi", **keys)
    obj["metadata"].update(uid=name, namespace=namespace, resourceVersion="1")
    obj["spec"]["schedulerName"] = names.SCHEDULER
    if owner:
        reference = {"apiVersion": "apps/v1", "kind": "StatefulSet", "uid": owner, "controller": True}
        obj["metadata"]["ownerReferences"] = [reference]
    if terminating:
        obj["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    return bound(obj, card) if card else obj


def bound(obj, card):
    """The pod as a Binding leaves it."""
    annotations = {**obj["metadata"]["annotations"], names.CARDS: card}
    return {
        **obj,
        "metadata": {**obj["metadata"], "annotations": annotations},
        "spec": {**obj["spec"], "nodeName": card.rpartition("-")[0]},
    }


def live_statefulset(name, replicas, mib, time=0, *, namespace="team", created="", spec=None, **keys):
    """A StatefulSet whose UID is its name."""
    template = pod(name, gpu_mem=f"{mib}Mi", gpu_request=format_time(time), **keys)
    obj = workload("StatefulSet", template, replicas=replicas, **(spec or {}))
    obj["metadata"].update(uid=name, namespace=namespace, creationTimestamp=created)
    return obj


def books_of(*objects):
    books = Books(Settings())
    put = {"Pod": books.put_pod, "StatefulSet": books.put_statefulset, None: books.put_node}
    for obj in objects:
        put[obj.get("kind")](obj)
    return books


def demand_for(books, obj):
    """Show the books a waiting pod, and return what it needs."""
    books.put_pod(obj)
    return demand_of(books, books.waiting[obj["metadata"]["uid"]])


def place(books, obj, *, spread=False):
    """Filter, then bind to the first node that passed. Returns the card's UUID, or None if the pod waits."""
    demand = demand_for(books, obj)
    nodes = fitting_nodes(books, demand, [usage.node.name for usage in books.nodes()])
    if not nodes:
        return None
    card = choose_card(demand, books.node(nodes[0]), spread=spread).card.uuid
    books.put_pod(bound(obj, card))
    return card
