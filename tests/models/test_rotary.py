import math

import pytest
import timm
import torch
from spirit.config.schema import Model
from spirit.errors import InputError
from spirit.models.backbones import create_backbone

NAME = "vit_small_patch16_dinov3_qkvb"
SMALL = {"depth": 3, "embed_dim": 32, "num_heads": 2}


def dinov3(size=(32, 48), **options):
    model = Model(backbone=NAME, pretrained=False, backbone_options=SMALL | options)
    return create_backbone(model, size, 1)


def embeddings_given(backbone):
    """Return the rotary embedding that each block gets in one pass."""
    given = []
    hooks = [
        block.register_forward_pre_hook(
            lambda _, __, kw: given.append(kw["rope"]), with_kwargs=True
        )
        for block in backbone.blocks
    ]
    backbone.upper(backbone.lower(torch.zeros(1, 32, 48, 3, dtype=torch.uint8)))
    for hook in hooks:
        hook.remove()
    return given


@pytest.mark.parametrize("rotate_half", [True, False])
@pytest.mark.parametrize("size", [(32, 48), (224, 224)])
def test_the_embedding_is_timms_bit_for_bit(size, rotate_half):
    ours = dinov3(size, rope_rotate_half=rotate_half).net.rope
    theirs = timm.create_model(NAME, **SMALL, rope_rotate_half=rotate_half).rope
    theirs.periods.copy_(ours.periods)
    assert torch.equal(ours.get_embed(), theirs.get_embed((size[0] // 16, size[1] // 16)))


def test_rescaling_is_log_uniform_and_the_same_on_both_axes():
    torch.manual_seed(0)
    rope = dinov3(rope_rescale_coords=2).net.rope
    drawn = torch.stack([rope.draw_embed()[0] for _ in range(2000)])
    # The first patch of 2 x 3 is at (-1/2, -2/3). The longest period's angles do not wrap.
    angles = torch.atan2(drawn[:, [3, 7]], drawn[:, [19, 23]])
    scales = angles * rope.periods[3] / (2 * math.pi * torch.tensor([-1 / 2, -2 / 3]))
    torch.testing.assert_close(scales[:, 0], scales[:, 1])
    quantiles = scales[:, 0].log2().quantile(torch.linspace(0, 1, 5))
    torch.testing.assert_close(quantiles, torch.linspace(-1, 1, 5), atol=0.06, rtol=0)


def test_each_trained_block_draws_its_scale_and_only_in_training():
    backbone = dinov3(rope_rescale_coords=2)
    backbone.freeze(1)
    plain = backbone.net.rope.get_embed()
    frozen, second, third = embeddings_given(backbone.train())
    assert torch.equal(frozen, plain)
    assert not torch.equal(second, plain) and not torch.equal(second, third)
    assert all(torch.equal(given, plain) for given in embeddings_given(backbone.eval()))


def test_unless_asked_training_draws_nothing():
    backbone, before = dinov3().train(), torch.get_rng_state()
    embeddings_given(backbone)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("factor", [0.5, "2", True])
def test_a_factor_that_is_not_one_is_refused(factor):
    with pytest.raises(InputError, match="rope_rescale_coords must be a number from 1 up"):
        dinov3(rope_rescale_coords=factor)
