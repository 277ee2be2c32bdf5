"""Checks what tenants ask for: shares that no card could hold, quotas, and dialects that are off."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from cardshare.admission.quotas import quota_warnings
from cardshare.agent.publish import published_cards
from cardshare.books.books import Books
from cardshare.books.readers import read_node, read_pod
from cardshare.books.records import Pod
from cardshare.books.usage import NodeUsage, emptied
from cardshare.doctor.findings import Finding, ok, warning
from cardshare.doctor.nodes import agent_nodes
from cardshare.doctor.survey import Survey
from cardshare.explain.causes import main_cause
from cardshare.k8s.objects import Json, full_name, quote, some_names
from cardshare.scheduling.demand import Demand
from cardshare.scheduling.verdicts import fits_node
from cardshare.share.amounts import format_mib
from cardshare.share.registry import switched_off


def check_requests(survey: Survey) -> Iterator[Finding]:
    nodes = {name: node for name, node in agent_nodes(survey).items() if published_cards(node)}
    if not nodes:
        return
    kinds = Counter(
        (card.model, card.memory_mib) for node in nodes.values() for card in published_cards(node)
    )
    models = ", ".join(
        f"{count} x {quote(model)} of {format_mib(mib)}" for (model, mib), count in kinds.most_common()
    )
    most = max(len(published_cards(node)) for node in nodes.values())
    yield ok(f"gpu_count can be up to {most}; gpu_model and gpu_mem can choose from {models}")
    yield from _impossible_shares(survey, [emptied(node) for node in map(read_node, nodes.values()) if node])


def _impossible_shares(survey: Survey, nodes: list[NodeUsage]) -> Iterator[Finding]:
    """Yield a finding for each cause that keeps waiting pods off every card, however empty it is."""
    books = Books(survey.settings)
    causes: dict[object, str | None] = {}
    pods: dict[str, list[str]] = {}
    for pod in filter(None, map(_waiting_pod, survey.share_pods)):
        demand = Demand(books, replace(pod, share=pod.share._replace(group=None)))
        if demand.shape not in causes:
            possible = any(fits_node(demand, node) for node in nodes)
            causes[demand.shape] = None if possible else main_cause(demand, nodes)
        if cause := causes[demand.shape]:
            pods.setdefault(cause, []).append(pod.full_name)
    for cause, found in pods.items():
        namespace, _, name = found[0].partition("/")
        yield warning(
            f"no node could hold {some_names(found)}, even if it were empty: {cause}",
            f"add such a node, or change the share as this says: cardshare why -n {namespace} {name}",
        )


def _waiting_pod(pod: Json) -> Pod | None:
    return None if pod["spec"].get("nodeName") else read_pod(pod)


def check_quotas(survey: Survey) -> Iterator[Finding]:
    if survey.quotas is None:
        yield warning("you may not list ResourceQuotas and LimitRanges", "run the doctor as an administrator")
        return
    findings = []
    for obj in survey.quotas:
        name = f"the {obj['kind']} {obj['metadata']['name']} in {obj['metadata']['namespace']}"
        adopt = obj["metadata"]["namespace"] in survey.adopting
        for problem in quota_warnings(obj, survey.settings, adopt=adopt):
            cause, _, fix = str(problem).rpartition("; ")
            findings.append(warning(f"{name}: {cause}", fix))
    yield from findings or [ok("no ResourceQuota or LimitRange names cardshare's resources wrongly")]


def check_dialects(survey: Survey) -> Iterator[Finding]:
    """Yield a finding for each dialect that has such pods. Another system may still place them."""
    enabled = survey.settings.dialects
    none_enabled = survey.settings.model_copy(update={"dialects": ()})
    waiting = defaultdict(list)
    for pod in survey.unplaced_pods:
        for dialect in switched_off(pod, none_enabled):
            waiting[dialect].append(full_name(pod))
    for dialect, pods in sorted(waiting.items()):
        state = "was off when they were created" if dialect in enabled else "is off"
        fix = "delete the pods so that they are created again"
        if dialect not in enabled:
            value = json.dumps([*enabled, dialect], separators=(",", ":"))
            upgrade = f"run helm upgrade with --set-json 'dialects={value}'"
            fix = f"unless another system serves them, {upgrade}, and {fix}"
        yield warning(
            f"pods wait for a share in the dialect {dialect}, which {state}: {some_names(pods)}", fix
        )
    if not waiting:
        yield ok("no pod waits for a dialect that is off")
