"""TUF, PIC and TGR against the paper's equations, written as loops over one clip in NumPy."""

import math

import numpy as np
import pytest
import torch
from spirit.config.experiments import load_config
from spirit.data.labels.classes import published
from spirit.evaluation.tasks import task_named
from spirit.loader import Ontology
from spirit.models.create import head_of
from spirit.models.heads.base import HeadContext
from spirit.models.heads.spirit.head import SpiritHead

TRIPLETS = [(0, 0, 0), (0, 0, 2), (0, 1, 2), (1, 1, 1), (1, 2, 1), (1, 2, 3)]
ONTOLOGY = Ontology("ab", "xyz", "pqrs", TRIPLETS)
FRAMES, PATCHES, TOKEN_WIDTH, WIDTH, HEADS = 3, 4, 5, 8, 2


def build(*settings):
    small = ["model.grid=2", f"model.width={WIDTH}", "model.pair_width=6", f"model.heads={HEADS}"]
    _, options = head_of(load_config("allcenters", [*small, *settings]))
    classes = {level: ONTOLOGY.names(level) for level in ("i", "v", "t", "iv", "it", "ivt")}
    context = HeadContext(classes, "ivt", ONTOLOGY, [(TOKEN_WIDTH, 2, 2)], FRAMES, text_width=7)
    torch.manual_seed(0)
    head = SpiritHead(context, options).double().eval()
    for tensor in head.state_dict().values():
        tensor.copy_(0.5 * torch.randn_like(tensor))
    return head


class Paper:
    """Reads a head's weights by name, and uses none of its code."""

    def __init__(self, head):
        self.w = {key: value.numpy() for key, value in head.state_dict().items()}

    def linear(self, name, x):
        return self.w[f"{name}.weight"] @ x + self.w.get(f"{name}.bias", 0)

    def norm(self, name, x):
        standard = (x - x.mean()) / math.sqrt(x.var() + 1e-5)
        return standard * self.w[f"{name}.weight"] + self.w[f"{name}.bias"]

    def ffn(self, name, x):
        return self.linear(f"{name}.3", gelu(self.linear(f"{name}.0", x)))

    def attend(self, name, queries, memory):
        """Eq. 6, 7 and 9, with the output projection of multi-head attention."""
        weights = np.split(self.w[f"{name}.attention.in_proj_weight"], 3)
        biases = np.split(self.w[f"{name}.attention.in_proj_bias"], 3)
        keys, values = ([weights[k] @ m + biases[k] for m in memory] for k in (1, 2))
        updated = []
        for query in queries:
            q, gathered = weights[0] @ query + biases[0], np.zeros(WIDTH)
            for h in np.split(np.arange(WIDTH), HEADS):
                shares = softmax([q[h] @ key[h] / math.sqrt(len(h)) for key in keys])
                gathered[h] = sum(a * value[h] for a, value in zip(shares, values, strict=True))
            update = self.linear(f"{name}.attention.out_proj", gathered)
            updated.append(self.norm(f"{name}.norm", query + update))
        return updated

    def tuf(self, name, queries, z):
        queries = self.attend(f"{name}.cross_attention", queries, [t for frame in z for t in frame])
        queries = self.attend(f"{name}.self_attention", queries, queries)
        queries = [
            self.norm(f"{name}.norm", q + self.ffn(f"{name}.feed_forward", q)) for q in queries
        ]
        return self.attend(f"{name}.temporal_attention", queries, [np.mean(f, axis=0) for f in z])

    def gatv2(self, name, nodes, incoming):
        """Brody et al.: `incoming[n]` lists (source, edge or None); a loop has the mean edge."""
        score, messages = self.w[f"{name}.score"], []
        for n, links in enumerate(incoming):
            edges = [edge for _, edge in links if edge is not None]
            links = [(n, np.mean(edges, axis=0) if edges else None), *links]
            sent = [self.linear(f"{name}.source", nodes[source]) for source, _ in links]
            mixed = [value + self.linear(f"{name}.target", nodes[n]) for value in sent]
            if edges:
                mixed = [x + self.linear(f"{name}.edge", links[k][1]) for k, x in enumerate(mixed)]
            message = np.zeros(score.size)
            for a, h in zip(score, np.split(np.arange(score.size), HEADS), strict=True):
                shares = softmax([a @ np.where(x[h] > 0, x[h], 0.2 * x[h]) for x in mixed])
                message[h] = sum(s * value[h] for s, value in zip(shares, sent, strict=True))
            messages.append(message + self.w[f"{name}.bias"])
        return messages

    def pic(self, name, instruments, partners, scene):
        rows, columns = range(len(instruments)), range(len(partners))
        layers = [
            self.w[f"{name}.{part}.weight"] for part in ("ends.first", "ends.second", "scene")
        ]
        edges = {}
        for m in rows:
            for n in columns:
                joined = np.concatenate([instruments[m], partners[n], scene])  # Eq. 18
                hidden = np.hstack(layers) @ joined + self.w[f"{name}.ends.first.bias"]
                edges[m, n] = self.linear(f"{name}.encode.1", gelu(hidden))  # Eq. 11 and 19
        name += ".coupling"
        if f"{name}.residual.weight" not in self.w:
            return edges
        nodes = [*instruments, *partners]
        incoming = [[(len(rows) + n, edges[m, n]) for n in columns] for m in rows]
        incoming += [[(m, edges[m, n]) for m in rows] for n in columns]
        refined = []
        for k, message in enumerate(self.gatv2(f"{name}.graph", nodes, incoming)):  # Eq. 12
            node = self.linear(f"{name}.residual", nodes[k]) + message
            node = self.norm(f"{name}.graph_norm", node)  # Eq. 13
            side = f"{name}.to_rows" if k < len(rows) else f"{name}.to_columns"
            node = node + np.mean([self.linear(side, e) for _, e in incoming[k]], axis=0)  # 14-15
            normed = self.norm(f"{name}.feed_forward_norm", node)
            refined.append(node + self.ffn(f"{name}.feed_forward", normed))  # Eq. 16
        # Our departure: each edge is updated from its two refined ends.
        for (m, n), edge in edges.items():
            ends = self.linear(f"{name}.to_edges.first", refined[m])
            ends += self.linear(f"{name}.to_edges.second", refined[len(rows) + n])
            edges[m, n] = self.norm(f"{name}.edge_norm", edge + ends)
        return edges

    def tgr(self, it, iv):
        """On the paper's whole graph, in which invalid pairs are nodes without an edge."""
        keys = [("it", *pair) for pair in it] + [("iv", *pair) for pair in iv]
        nodes = [self.linear("triplets.it", edge) for edge in it.values()]  # Eq. 22
        nodes += [self.linear("triplets.iv", edge) for edge in iv.values()]
        ends = [(keys.index(("it", i, t)), keys.index(("iv", i, v))) for i, v, t in TRIPLETS]
        if "triplets.graph.bias" in self.w:
            incoming = [[] for _ in nodes]
            for a, b in ends:  # Eq. 23
                incoming[a].append((b, None))
                incoming[b].append((a, None))
            messages = self.gatv2("triplets.graph", nodes, incoming)  # Eq. 24
            nodes = [
                self.norm("triplets.norm", h + m) for h, m in zip(nodes, messages, strict=True)
            ]
        pairs = [(nodes[a], nodes[b]) for a, b in ends]
        composed = [np.concatenate([a, b, a * b, abs(a - b)]) for a, b in pairs]  # Eq. 25
        return [gelu(self.linear("triplets.mlp.0", z)) for z in composed]

    def classify(self, level, features):
        name = f"readouts.{level}"
        if f"{name}.shared.weight" in self.w:
            return [self.linear(f"{name}.shared", x)[0] for x in features]
        return [self.linear(name, x)[k] for k, x in enumerate(features)]

    def logits(self, clip):
        z = [
            [self.linear("vision", clip[t, n]) + position(t, n) for n in range(PATCHES)]  # Eq. 2-3
            for t in range(FRAMES)
        ]
        queries = [self.linear("text", prompt) for prompt in self.w["prompts"]]  # Eq. 5
        parts = {"i": queries[:2], "v": queries[2:5], "t": queries[5:]}
        q = {level: self.tuf(f"unary.{k}", parts[level], z) for k, level in enumerate("ivt")}
        scene = self.linear("scene", np.mean(z, axis=(0, 1)))
        it, iv = (self.pic(f"pairs.i{part}", q["i"], q[part], scene) for part in "tv")
        features = q | {
            "it": [it[pair] for pair in sorted({(i, t) for i, _, t in TRIPLETS})],
            "iv": [iv[pair] for pair in sorted({(i, v) for i, v, _ in TRIPLETS})],
            "ivt": self.tgr(it, iv),
        }
        return {level: self.classify(level, rows) for level, rows in features.items()}


def gelu(x):
    return np.array([value * (1 + math.erf(value / math.sqrt(2))) / 2 for value in x])


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum()


def position(frame, patch):
    def code(place, width):
        angles = [place / 10_000 ** (2 * k / width) for k in range(width // 2)]
        return [*map(math.sin, angles), *map(math.cos, angles)]

    return np.add(code(frame, WIDTH), code(patch // 2, WIDTH // 2) + code(patch % 2, WIDTH // 2))


@pytest.mark.parametrize(
    "settings", [(), ("model.readout=per-class",), ("model.pic=false", "model.tgr=false")], ids=str
)
def test_the_head_computes_equations_2_to_26(settings):
    head = build(*settings)
    tokens = torch.randn(4, PATCHES, TOKEN_WIDTH, dtype=torch.float64)
    index = torch.tensor([[0, 0, 1], [1, 2, 3]])
    outputs = head(tokens, index)
    for k, clip in enumerate(tokens[index].numpy()):
        for level, expected in Paper(head).logits(clip).items():
            np.testing.assert_allclose(outputs[level][k].detach(), expected, atol=1e-5)


def test_the_papers_configs_share_one_classifier_over_pairs_and_triplets():
    weights = Paper(build()).w
    assert [weights[f"readouts.{level}.shared.weight"].shape for level in ("iv", "it", "ivt")] == [
        (1, WIDTH)
    ] * 3


def test_unrefined_edges_build_the_model_without_pic():
    literal, without = build("model.refine_edges=false"), build("model.pic=false")
    torch.testing.assert_close(literal.state_dict(), without.state_dict())


def test_the_papers_head_has_the_parameters_that_its_layers_add_up_to():
    d, wide, components = 128, 256, 12 + 13 + 15

    def linear(inputs, outputs):
        return inputs * outputs + outputs

    attention = 4 * linear(d, d) + 2 * d
    tuf = 3 * attention + linear(d, 2 * d) + linear(2 * d, d) + 2 * d
    edges = linear(2 * d + wide, d) + linear(d, d)
    graph = 2 * linear(d, wide) + d * wide + 2 * wide
    nodes = 3 * linear(d, wide) + linear(wide, 2 * wide) + linear(2 * wide, wide) + 4 * wide
    pic = edges + graph + nodes + linear(2 * wide, d) + 2 * d
    tgr = 4 * linear(d, d) + 4 * d + linear(4 * d, d)
    inputs = linear(1024, d) + linear(2048, d) + linear(d, wide)
    expected = inputs + 3 * tuf + 2 * pic + tgr + (components + 3) * linear(d, 1)

    classes = published("multibypass")
    levels = task_named("triplets").levels(classes)
    context = HeadContext(levels, "ivt", classes.ontology, [(1024, 8, 8)], 8, text_width=2048)
    head = SpiritHead(context, head_of(load_config("allcenters"))[1])
    assert sum(parameter.numel() for parameter in head.parameters()) == expected
