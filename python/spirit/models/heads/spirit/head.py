"""The SPIRIT head, from the pooled tokens to the logits (sections 4.1 to 4.5)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from spirit.data.labels.classes import component_names
from spirit.errors import InputError
from spirit.loader import Ontology
from spirit.models.heads.base import Head, HeadContext, Outputs
from spirit.models.heads.readout import make_readouts, readout_rows
from spirit.models.heads.spirit.options import SpiritOptions
from spirit.models.heads.spirit.pic import PairBranch, coupling_bytes
from spirit.models.heads.spirit.tgr import TripletGraph
from spirit.models.heads.spirit.tuf import ResidualAttention, UnaryBranch
from spirit.models.layers import grid_sinusoids, in_clips, sinusoids

COMPONENTS = ("i", "v", "t")
RELATIONS = ("iv", "it", "ivt")


class SpiritHead(Head):
    """Class queries read the clip (TUF), are coupled in pairs (PIC), and form triplets (TGR)."""

    Options = SpiritOptions
    compiles = True
    has_class_queries = True
    memory_advice = (
        "model.pic = false, since PIC joins every instrument to every target and verb; "
        "or model.head = 'flat'; or fewer, broader classes"
    )
    positions: Tensor
    prompts: Tensor

    def __init__(self, context: HeadContext, options: SpiritOptions) -> None:
        super().__init__(context, options)
        ontology, width = context.ontology, options.width
        if not ontology or context.main_level != "ivt":
            raise InputError("the SPIRIT head predicts triplets only")
        self.counts = [len(context.classes[level]) for level in COMPONENTS]

        self.vision = nn.Linear(context.width, width)
        in_time = sinusoids(context.clip_len, width)[:, None]
        in_space = grid_sinusoids(options.grid, width)
        self.register_buffer("positions", in_time + in_space, persistent=False)

        # One row per instrument, verb and target: fixed text embeddings, or learned queries.
        self.text: nn.Module
        if context.text_width:
            self.register_buffer("prompts", torch.zeros(sum(self.counts), context.text_width))
            self.text = nn.Linear(context.text_width, width)
        else:
            self.prompts = nn.Parameter(torch.randn(sum(self.counts), width))
            self.text = nn.Identity()

        self.unary = nn.ModuleList(
            UnaryBranch(width, options.heads, options.dropout, temporal=context.clip_len > 1)
            for _ in COMPONENTS
        )
        shared: tuple[str, ...] = ()
        if options.relations:
            self._build_relations(ontology, options)
            shared = RELATIONS if options.readout == "shared" else ()
        self.readouts = make_readouts(context.classes, width, shared)

    def _build_relations(self, ontology: Ontology, options: SpiritOptions) -> None:
        instruments, verbs, targets = self.counts
        self.scene = nn.Linear(options.width, options.pair_width) if options.scene else None
        self.pairs = nn.ModuleDict()
        for level, columns in (("iv", verbs), ("it", targets)):
            self.pairs[level] = PairBranch(instruments, columns, options)
            valid = [row * columns + column for row, column in ontology.classes(level)]
            self.register_buffer(f"valid_{level}", torch.tensor(valid), persistent=False)
        self.triplets = TripletGraph(ontology, options)

    def forward(self, tokens: Tensor, index: Tensor) -> Outputs:
        memory, queries = self._memory_and_queries(tokens, index)
        features = {
            level: branch(queries[level], memory)  # Eq. 6-9
            for level, branch in zip(COMPONENTS, self.unary, strict=True)
        }
        clip_mean = memory.mean(dim=(1, 2))
        if self.options.relations:
            features |= self._relation_features(features, clip_mean)
        else:
            pooled = torch.cat(list(features.values()), dim=1).mean(dim=1, keepdim=True)
            features |= dict.fromkeys(RELATIONS, pooled)
        # Eq. 10, 17, 21 and 26. Further tracks are read from the clip's mean.
        features = dict.fromkeys(self.readouts, clip_mean[:, None]) | features
        return {level: readout(features[level]) for level, readout in self.readouts.items()}

    def _relation_features(self, unary: Outputs, clip_mean: Tensor) -> Outputs:
        """Return a feature [B, C, d] for each valid pair and triplet."""
        scene = self.scene(clip_mean) if self.scene else None
        features = {}
        for level, partner in (("iv", "v"), ("it", "t")):
            edges = self.pairs[level](unary["i"], unary[partner], scene)  # Eq. 11-20
            features[level] = edges.index_select(1, self.get_buffer(f"valid_{level}"))
        features["ivt"] = self.triplets(features["it"], features["iv"])  # Eq. 22-25
        return features

    def attention_maps(self, tokens: Tensor, index: Tensor) -> Outputs:
        """Return, for `i`, `v` and `t`, where each class's query looks: [B, C, T, N]."""
        memory, queries = self._memory_and_queries(tokens, index)
        return {
            level: branch.attention_maps(queries[level], memory)  # type: ignore[operator]
            for level, branch in zip(COMPONENTS, self.unary, strict=True)
        }

    def _memory_and_queries(self, tokens: Tensor, index: Tensor) -> tuple[Tensor, Outputs]:
        memory = in_clips(self.vision(tokens), index) + self.positions  # Eq. 2-3: [B, T, N, d]
        queries = self.text(self.prompts).expand(len(index), -1, -1)  # Eq. 5
        return memory, dict(zip(COMPONENTS, queries.split(self.counts, dim=1), strict=True))

    def reorder_for_speed(self) -> None:
        for module in self.modules():
            if isinstance(module, ResidualAttention):
                module.reordered = True

    def per_class_parameters(self) -> Mapping[str, Sequence[str]]:
        assert self.context.ontology
        prompts = {"prompts": component_names(self.context.ontology)}
        return readout_rows(self.readouts, self.context.classes) | prompts

    @classmethod
    def bytes_per_clip(
        cls, classes: Mapping[str, Sequence[str]], options: SpiritOptions, training: bool
    ) -> int:
        if not options.relations:
            return 0
        instruments, *partners = (len(classes[level]) for level in COMPONENTS)
        return sum(coupling_bytes(instruments, count, options, training) for count in partners)

    @classmethod
    def text_model(cls, options: SpiritOptions) -> str | None:
        return None if options.text == "learned" else options.text
