"""The webhook and the extender, as thin aiohttp shells around the pure packages."""
