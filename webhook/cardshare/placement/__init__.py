"""Which card a share goes to: pure functions over books derived from the cluster's objects."""
