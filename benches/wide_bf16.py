"""Run `spirit` in bf16 at the speed of fp32, on a CPU that has no bf16 instructions.

    python benches/wide_bf16.py train my.toml --set runtime.precision=bf16

On such a CPU, torch multiplies bf16 matrices 3 to 45 times more slowly than fp32 ones. Here those
products take bf16, add up in fp32 and give bf16, as a GPU's do. Nothing else is changed.
"""

import warnings
from typing import Any

import torch
from spirit.cli import main

ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
PRODUCTS = "mm", "addmm", "bmm", "mm.out", "addmm.out", "bmm.out", "convolution"


def is_narrow(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype == torch.bfloat16


def widen(library: torch.library.Library, name: str) -> None:
    kernel = torch.library.get_kernel(f"aten::{name}", "CPU")

    def widened(keys: Any, *args: Any, **options: Any) -> Any:
        if not is_narrow(args[0]):
            return kernel.call_boxed(keys, *args, **options)
        wide = {key: value.float() if is_narrow(value) else value for key, value in options.items()}
        result = kernel.call_boxed(keys, *(a.float() if is_narrow(a) else a for a in args), **wide)
        if "out" in options:
            return options["out"].resize_(result.shape).copy_(result)
        if name == ATTENTION:
            # Its second result, the log of each row's sum, is always fp32.
            return result[0].bfloat16(), result[1]
        return (
            tuple(r.bfloat16() for r in result) if isinstance(result, tuple) else result.bfloat16()
        )

    library.impl(name, widened, "CPU", with_keyset=True)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Warning only once for all operators")
    aten = torch.library.Library("aten", "IMPL")
    for operator in (*PRODUCTS, ATTENTION, f"{ATTENTION}_backward"):
        widen(aten, operator)
    main(prog_name="spirit")
