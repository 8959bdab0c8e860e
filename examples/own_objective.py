"""An objective of your own: the labels' loss, and a pull towards the weights at the start.

That is L2-SP (Li et al., 2018), which keeps fine-tuning on a few operations from straying.

spirit train demo-plain --set stages.train.objective=examples/own_objective.py:Anchored
"""

from spirit import extend
from torch import Tensor


class Anchored(extend.Supervised):
    class Options(extend.Options):
        strength: float = 0.01

    def __init__(self, context: extend.StageContext) -> None:
        super().__init__(context)
        trained = [p for p in self.model.backbone.parameters() if p.requires_grad]
        self.anchors = [(p, p.detach().clone()) for p in trained]

    def loss(self, outputs: dict[str, Tensor], batch: dict[str, Tensor]) -> Tensor:
        drift = sum((p - start).square().sum() for p, start in self.anchors)
        return super().loss(outputs, batch) + self.options.strength * drift / self.accumulate
