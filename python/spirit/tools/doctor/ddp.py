"""One process of the DDP check. `torchrun` starts it, with the device and a file for the result."""

from __future__ import annotations

import sys

from safetensors.torch import save_file

from spirit.tools.doctor.small_model import forward_backward, small_model
from spirit.training.runtime.devices import Device, runtime_of
from spirit.training.runtime.machine import Machine
from spirit.training.runtime.processes import joining
from spirit.training.runtime.replicas import replicate


def main(kind: str, path: str) -> None:
    runtime = runtime_of(kind, "fp32")
    device = Device.choose(runtime)
    with joining(device) as processes:
        model = small_model(device)
        net = replicate(model, Machine(runtime, device, processes))
        results = forward_backward(model, device, processes.rank, net)
        results["logits"] = processes.gather_rows(results["logits"].to(device.place)).cpu()
        if processes.is_writer:
            save_file(results, path)


if __name__ == "__main__":
    main(*sys.argv[1:])
