"""Checking the tensors that a program passes to a model."""

from __future__ import annotations

import torch
from torch import Tensor

from spirit.errors import InputError

# Resizing can take a value a little past 0 or 1.
RANGE_SLACK = 0.1


def distinct_frames(
    clips: Tensor, index: Tensor | None, clip_len: int, size: tuple[int, int]
) -> tuple[Tensor, Tensor]:
    """Return frames [U, H, W, 3] with values from 0 to 255, and the index [B, T] of the clips."""
    for name, given in (("clips", clips), ("index", index)):
        if given is not None and not isinstance(given, Tensor):
            raise InputError(
                f"{name} must be a torch tensor, not {type(given).__name__}. For an array, pass "
                f"torch.from_numpy({name})"
            )
    _check_shape(clips, ("B", clip_len) if index is None else ("U",), size)
    if index is None:
        index = torch.arange(len(clips) * clip_len, device=clips.device).view(-1, clip_len)
        clips = clips.flatten(0, 1)
    elif index.shape[1:] != (clip_len,) or index.dtype not in (torch.int32, torch.int64):
        raise InputError(
            f"index must be integers of shape [B, {clip_len}], since this model takes clips of "
            f"{clip_len} frames, but it is {index.dtype} of shape {list(index.shape)}"
        )
    if clips.dtype == torch.uint8:
        return clips, index
    _check_range(clips)
    return clips.float().permute(0, 2, 3, 1) * 255, index


def _check_shape(clips: Tensor, leading: tuple[str | int, ...], size: tuple[int, int]) -> None:
    as_bytes, as_floats = (*leading, *size, 3), (*leading, 3, *size)
    wanted = as_floats if clips.is_floating_point() else as_bytes
    has_usable_type = clips.dtype == torch.uint8 or clips.is_floating_point()
    # The first dimension counts the clips or the frames, and may be anything but 0.
    if not (has_usable_type and clips.shape[1:] == wanted[1:] and len(clips)):
        raise InputError(
            f"this model takes uint8 of shape {_written(as_bytes)}, or floats from 0 to 1 of shape "
            f"{_written(as_floats)}, but got {clips.dtype} of shape {list(clips.shape)}"
        )


def _written(shape: tuple[str | int, ...]) -> str:
    return f"[{', '.join(map(str, shape))}]"


@torch.compiler.disable
def _check_range(clips: Tensor) -> None:
    least, most = torch.stack(torch.aminmax(clips.detach())).tolist()
    if not (least >= -RANGE_SLACK and most <= 1 + RANGE_SLACK):
        raise InputError(
            f"float clips must run from 0 to 1, but these run from {least:.3g} to {most:.3g}. "
            "Divide pixels by 255, and do not normalise them: the model does that itself"
        )
