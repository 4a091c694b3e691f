"""`morrow serve`: its `routes`, their `bodies`, the `models` that answer, and tables as JSON `rows`."""
