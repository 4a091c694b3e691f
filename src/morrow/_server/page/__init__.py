"""`morrow app`: the page's `form`, its `routes`, the `jobs` that they start, and each job's `worker`."""
