"""Pods that really run: the simulator's CUDA program, in containers that pass `restricted`."""

import shlex

from tests.node.images import WORKLOAD
from tests.support.pods import container, pod

OUT_OF_MEMORY = 2
FOR_EVER = 3600 * 10**6
BUSY = ("init", f"load 2000 {FOR_EVER} 0 10")


def holding(size):
    return ("init", f"alloc {size}", f"sleep {FOR_EVER}")


def program(*commands, name="main", **fields):
    """A container that runs these commands of the probe, or only waits, and ends at once on SIGTERM."""
    run = shlex.join(["probe", *commands] if commands else ["sleep", "infinity"])
    return container(
        name,
        image=WORKLOAD,
        command=["sh", "-c", f"trap exit TERM; {run} & wait"],
        securityContext={"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        **fields,
    )


def real_pod(name, *containers, spec=None, **share):
    security = {"runAsNonRoot": True, "runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}}
    spec = {"securityContext": security, **(spec or {})}
    return pod(name, containers=list(containers or [program()]), spec=spec, **share)
