"""Manifests and settings files, read the way that kubectl reads them, with line numbers."""
