"""Builds the agent from its parts."""

import asyncio
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from prometheus_client import CollectorRegistry, ProcessCollector

from cardshare.agent.activity import Activity
from cardshare.agent.csi import Plugin
from cardshare.agent.driver import Driver
from cardshare.agent.evictions import Evictor
from cardshare.agent.gate import Gate
from cardshare.agent.inventory import Inventory
from cardshare.agent.memory import Memory
from cardshare.agent.metrics import AgentMetrics
from cardshare.agent.pod_resources import read_devices
from cardshare.agent.reports import Reporter
from cardshare.agent.view import NodeView
from cardshare.agent.volume_publisher import VolumePublisher
from cardshare.agent.volumes import Volumes
from cardshare.deviceplugin.node import Reservations
from cardshare.kube.client import Kube
from cardshare.kube.events import Recorder
from cardshare.kube.reader import UNREADABLE
from cardshare.runtime.server import Server
from cardshare.settings import Settings


async def serve_agent(
    kube: Kube,
    settings: Settings,
    node: str,
    kubelet_dir: Path,
    namespace: str,
    alone_on: Mapping[str, str],
    address: tuple[str | None, int],
) -> None:
    """The agent keeps no state that it cannot read again from the driver, the cluster and the kubelet."""
    driver = Driver(settings)
    view = NodeView(kube, node)
    volumes = Volumes(kubelet_dir)
    recorder = Recorder(kube, "cardshare-agent")
    reservations = Reservations(
        namespace, settings.reservation_idle_seconds, alone_on, lambda uuid: any(volumes.on_card(uuid))
    )
    gate = Gate(view, reservations, partial(read_devices, kubelet_dir))
    evictor = Evictor(kube, view, recorder)
    memory = Memory(view, volumes, evictor, lambda: inventory.cards)
    inventory: Inventory = Inventory(
        kube, view, recorder, gate, lambda uuid: memory.untraced[uuid].published_mib
    )
    reporter = Reporter(kube, view, recorder, memory, evictor)
    publisher = VolumePublisher(kube, view, recorder, volumes, memory, settings, lambda: inventory.cards)
    plugin = Plugin(node, volumes, gate, publisher, lambda: inventory.has_seen_card)
    activity = Activity(view, memory, recorder, lambda: inventory.reading)
    registry = CollectorRegistry()
    registry.register(AgentMetrics(view, inventory, volumes, memory, evictor, activity))
    registry.register(UNREADABLE)
    ProcessCollector(registry=registry)

    server = Server(registry=registry)
    server.require_tokens(kube)
    server.add_protected("/usage", activity.answer)
    server.background("activity", partial(activity.follow, inventory.has_read))
    server.background("node watch", view.follow_node)
    server.background("pod watch", view.follow_pods)
    server.background("driver", partial(inventory.follow_driver, driver.read, driver.close))
    server.background("inventory", inventory.keep_published)
    server.background("namespace watch", view.follow_namespaces)
    server.background("memory", memory.run)
    server.background("evictions", evictor.run)
    server.background("reports", reporter.run)
    server.background("kubelet plugin", plugin.serve)
    server.ready_when(f"the node {node} to exist", lambda: view.node is not None)
    server.ready_when("the driver to list a card", lambda: inventory.has_seen_card and bool(inventory.cards))
    server.ready_when("the kubelet to register the volume driver", lambda: plugin.registered)
    try:
        await server.serve(*address)
    finally:
        await asyncio.gather(inventory.withdraw(), reporter.withdraw())
