"""Compiling a model and its loss. Few shapes are ever compiled, and a failure costs only speed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from spirit.models.backbones.base import Backbone
from spirit.models.backbones.wrapping import Function, wrap_method
from spirit.models.heads.base import Head, Outputs
from spirit.models.layers import in_clips
from spirit.training.runtime import fallbacks

# One version per padded count, for frozen and trained blocks, with and without gradients.
RECOMPILE_LIMIT = 128


def compile_blocks(backbone: Backbone, **options: Any) -> None:
    """Compile block by block: like blocks share their code, and keys stay as they are."""
    # Padding would enter BatchNorm's statistics, so those models take dynamic shapes.
    pads = not any(map(_takes_statistics, backbone.modules()))
    compile_modules(backbone.blocks, dynamic=not pads, **options)
    if pads and backbone.sees_clips:
        wrap_method(backbone, "clips", _padded_clips)
    elif pads:
        wrap_method(backbone, "lower", _padded)
        wrap_method(backbone, "upper", _padded)


def compile_head(head: Head, **options: Any) -> None:
    """Compile a head for training, where every batch has the same number of clips."""
    if head.compiles:
        _attach_compiler([head], _compiled_in_training, dynamic=False, **options)


def compile_modules(modules: Sequence[nn.Module], dynamic: bool = False, **options: Any) -> None:
    """Compile each module's `forward`. If the compiler fails, they run as they did before."""
    _attach_compiler(modules, _compiled_or_eager, dynamic=dynamic, **options)


def _attach_compiler(modules: Sequence[nn.Module], wrapper: Function, **options: Any) -> None:
    _configure_torch()
    try:
        compiled = torch.compile(_call, **options)
    except RuntimeError as error:  # as on a Python that is newer than torch
        fallbacks.give_up(fallbacks.COMPILE, error)
        return
    for module in modules:
        # One with a `forward` of its own was wrapped by its author.
        if "forward" not in vars(module) and not hasattr(module, "compiled_call"):
            vars(module)["compiled_call"] = compiled
            wrap_method(module, "forward", wrapper)


def padded_count(count: int) -> int:
    """Round up to 8, 12, 16, 24, 32, 48, ..., so that compiled code meets few shapes."""
    power = 1 << max(count - 1, 7).bit_length()
    return power * 3 // 4 if 8 < count <= power * 3 // 4 else power


def _configure_torch() -> None:
    from torch._dynamo import config as dynamo
    from torch._functorch import config as autograd
    from torch._inductor import config as inductor

    dynamo.recompile_limit = RECOMPILE_LIMIT
    # Dropout then draws from torch's own generator, and drops what it would without compiling.
    inductor.fallback_random = True
    # DDP already overlaps its traffic with the next block, and needs no graph cut for that.
    dynamo.optimize_ddp = False
    # Our backward passes run outside autocast. torch assumes otherwise, and would then compute in
    # bf16 the gradients of what the forward pass kept in fp32.
    if hasattr(autograd, "backward_pass_autocast"):
        autograd.backward_pass_autocast = "off"
    # Compile the backward pass with the forward one, where its failure can still be caught.
    if hasattr(autograd, "force_non_lazy_backward_lowering"):
        autograd.force_non_lazy_backward_lowering = True


def _takes_statistics(module: nn.Module) -> bool:
    if not isinstance(module, nn.modules.batchnorm._BatchNorm):
        return False
    return module.weight is None or module.weight.requires_grad


def _call(function: Function, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    # The module is an argument, so that a deep copy of a compiled model runs its own weights. It
    # comes apart from its method, since torch 2.7 compiles anew for each bound method.
    return function(module, *args, **kwargs)


def _compiled_or_eager(forward: Function, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    if fallbacks.COMPILE in fallbacks.failures:
        return forward(module, *args, **kwargs)
    try:
        return vars(module)["compiled_call"](forward, module, *args, **kwargs)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        # A fault in the model itself is raised again here, and not blamed on the compiler.
        result = forward(module, *args, **kwargs)
        fallbacks.give_up(fallbacks.COMPILE, error)
        return result


def _compiled_in_training(forward: Function, head: Head, tokens: Tensor, index: Tensor) -> Outputs:
    if not head.training:
        return forward(head, tokens, index)
    # The number of distinct frames varies. A copy for each place in a clip gives one shape.
    frames = in_clips(tokens, index).flatten(0, 1)
    places = torch.arange(len(frames), device=index.device).view(index.shape)
    return _compiled_or_eager(forward, head, frames, places)


def _padded(method: Function, backbone: Backbone, rows: Tensor) -> Tensor:
    count = len(rows)
    if padded_count(count) == count or fallbacks.COMPILE in fallbacks.failures:
        return method(backbone, rows)
    filler = rows.new_zeros(padded_count(count) - count, *rows.shape[1:])
    return method(backbone, torch.cat([rows, filler]))[:count]


def _padded_clips(method: Function, backbone: Backbone, clips: Tensor) -> Tensor:
    # Every training batch has as many clips. Only evaluation ends each video on a smaller one.
    return method(backbone, clips) if backbone.training else _padded(method, backbone, clips)
