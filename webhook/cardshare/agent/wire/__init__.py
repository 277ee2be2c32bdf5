"""The messages that the agent and the kubelet exchange over gRPC."""
