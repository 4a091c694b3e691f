"""`morrow serve`: its `routes`, their `callers` and `bodies`, the `models` that answer, and JSON `rows`."""
