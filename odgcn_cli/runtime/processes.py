"""The processes that torchrun has started to share one run. Only the first keeps and writes results."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch.distributed as distributed


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def from_leader[Value](self, value: Value) -> Value:
        values = [value]
        if self.size > 1:
            distributed.broadcast_object_list(values)
        return values[0]

    def gather[Value](self, value: Value) -> list[Value]:
        """Every process's value for the leader, and none for the others."""
        values: list[Any] = [value] * self.size if self.leads else []
        if self.size > 1:
            distributed.gather_object(value, values or None)
        return values

    @contextmanager
    def one_first(self) -> Iterator[None]:
        """One process on each machine runs the block before the others, so that it alone downloads."""
        first = int(os.environ.get("LOCAL_RANK", 0)) == 0
        if self.size > 1 and not first:
            distributed.barrier()
        yield
        if self.size > 1 and first:
            distributed.barrier()


ALONE = ProcessGroup()


@contextmanager
def launched() -> Iterator[ProcessGroup]:
    """The group that torchrun started this process in, or else this process alone."""
    if not (distributed.is_available() and distributed.is_torchelastic_launched()):
        yield ALONE
        return
    distributed.init_process_group("gloo")  # only boxes are exchanged, so GPUs need nothing faster
    processes = ProcessGroup(distributed.get_rank(), distributed.get_world_size())
    if not processes.leads:
        logging.getLogger("odgcn_cli").setLevel(logging.ERROR)  # every note would be the leader's again
    try:
        yield processes
    finally:
        distributed.destroy_process_group()
