"""The Python side of the hook: the files that it reads and writes, and the library itself."""
