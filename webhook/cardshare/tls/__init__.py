"""The webhook's certificates: its own CA with rotation, or files that someone else renews."""
