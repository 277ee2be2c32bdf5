"""cardshare on a real kubelet. A package, so that its fixtures end before the other suites begin."""
