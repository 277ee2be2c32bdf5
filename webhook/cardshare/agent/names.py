"""Names that the agent reads and writes, apart so that other readers of them need no gRPC."""

CORDON = "cardshare/cordon"
"""Node annotation, written by an operator: the cards that take no new pods."""

XID = "cardshare/xid"
"""Node annotation, written by the agent: the cards that have had a fatal Xid since the boot."""

HOOK_LOADED = "cardshare/HookLoaded"
"""Pod condition: true once a process of the pod has used CUDA under the hook."""
