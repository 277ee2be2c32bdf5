"""One reader for each way to ask for a share. Each restates what it finds as cardshare's own keys."""
