"""The node agent: it publishes a node's cards and hands each share pod its hook and limits."""
