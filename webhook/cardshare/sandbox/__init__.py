"""A real, throw-away Kubernetes control plane with simulated GPU nodes and cardshare installed."""
