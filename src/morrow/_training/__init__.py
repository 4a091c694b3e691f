"""The one training loop. `run` loads no torch, so that models without a network stay light."""

import multiprocessing
import os
import sys

forked = False  # whether this process is a fork, in which OpenMP must keep to one thread


def _leave_inherited_threads() -> None:
    """A fork copies OpenMP's pool without its threads, and any parallel work would wait for them."""
    global forked
    forked = True
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_inherited_threads)
if multiprocessing.parent_process() and multiprocessing.get_start_method(allow_none=True) == "fork":
    _leave_inherited_threads()  # this is a worker, and its parent had not imported Morrow
