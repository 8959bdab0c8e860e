"""The processes that `torchrun` starts, and what they tell each other."""

from __future__ import annotations

import datetime
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Any, TypeVar

import psutil
import torch
from torch import Tensor, distributed

from spirit.training.runtime.devices import Device

T = TypeVar("T")
# Others may wait for hours while one packs videos. A process that dies is torchrun's to notice.
HOST_TIMEOUT = datetime.timedelta(hours=24)
# GPUs wait for each other only within a step, and so at worst for one that is still compiling.
NCCL_TIMEOUT = datetime.timedelta(minutes=30)


@dataclass(frozen=True)
class Processes:
    """By default, one alone. Plain values go over `host`, so that no GPU is waited for."""

    rank: int = 0
    count: int = 1
    host: Any = None

    @property
    def is_writer(self) -> bool:
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Return every process's value, in the order of ranks."""
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value, self.host)
        return values

    def meet(self) -> None:
        """Wait, on the host, until every process has come here."""
        self.gather(None)

    def gather_rows(self, rows: Tensor) -> Tensor:
        """Concatenate tensors of one shape, on their device."""
        if self.count == 1:
            return rows
        parts = [torch.empty_like(rows) for _ in range(self.count)]
        distributed.all_gather(parts, rows.contiguous())
        return torch.cat(parts)

    def anywhere(self, *flags: bool) -> list[bool]:
        """Return, for each flag, whether any process has raised it."""
        if self.count == 1:
            return list(flags)
        raised = torch.tensor(flags, dtype=torch.int32)
        distributed.all_reduce(raised, group=self.host)
        return raised.bool().tolist()

    def once(self, action: Callable[[], T]) -> T:
        """Let the writer act while the others wait, and give all of them its result."""
        result: Any = action() if self.is_writer else None
        return self.gather(result)[0]


ALONE = Processes()
_finished_groups: list[Any] = []


def shared_interface(store: distributed.Store, rank: int, count: int) -> str | None:
    """Name the network interface at which the other processes can reach this one.

    That is the one that leads to the first machine. The first machine may know its own name as a
    loopback, and then takes the interface that leads to another machine.
    """
    own = _address_towards(os.environ["MASTER_ADDR"])
    store.set(str(rank), own)
    addresses = [store.get(str(other)).decode() for other in range(count)]
    outside = [text for text in addresses if text and not ip_address(text).is_loopback]
    if outside and own not in outside:
        own = _address_towards(outside[0])
    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address.partition("%")[0] == own for entry in entries):
            return name
    return None


def _address_towards(host: str) -> str:
    """Return this machine's address on the route to `host`, or "". No packet is sent."""
    with suppress(OSError):
        routes = socket.getaddrinfo(host, os.environ["MASTER_PORT"], type=socket.SOCK_DGRAM)
        for family, kind, _, _, address in sorted(routes, key=lambda route: route[0]):
            with suppress(OSError), socket.socket(family, kind) as probe:
                probe.connect(address)
                return probe.getsockname()[0]
    return ""


@contextmanager
def joining(device: Device) -> Iterator[Processes]:
    """Join the other processes that `torchrun` has started, if there are any."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ALONE
        return
    store, rank, count = next(distributed.rendezvous("env://", timeout=HOST_TIMEOUT))
    if interface := shared_interface(distributed.PrefixStore("addresses", store), rank, count):
        # gloo would listen at the hostname's address, which /etc/hosts often makes a loopback.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    distributed.init_process_group(
        "nccl" if device.is_cuda else "gloo",
        store=distributed.PrefixStore("groups", store),
        rank=rank,
        world_size=count,
        timeout=NCCL_TIMEOUT if device.is_cuda else HOST_TIMEOUT,
    )
    host: Any = distributed.new_group(backend="gloo", timeout=HOST_TIMEOUT)
    yield Processes(distributed.get_rank(), distributed.get_world_size(), host)
    # torch 2.7 joins a gloo group's threads while it holds the GIL, which one of them needs to free
    # the last message: a finished job would hang. So let them drain, and free the group at exit.
    distributed.barrier(host)
    _finished_groups.append(host)
    distributed.destroy_process_group()
