"""cardshare lets Kubernetes pods share NVIDIA GPUs. Its Python modules are not a public interface."""
