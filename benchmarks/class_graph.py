"""A fair chance for the class graph: OD-GCN with its limits lifted, and the other stages without it.

python -m benchmarks.class_graph [--adjacency] [NAME ...]

Fitted on two thirds of the images and scored on the rest. Only scores change, and there is no NMS.
I: images. C: classes, and the background.
"""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor, nn

import graphs
from benchmarks.data import (
    Rows,
    Truth,
    arguments,
    average_precision,
    files_of,
    header,
    line,
    read,
    thirds,
    write,
)
from benchmarks.processes import refined
from odgcn_cli.alignment.aligned import align
from odgcn_cli.formats.detections.reader import read_detections
from odgcn_cli.formats.ground_truth.reader import read_ground_truth
from odgcn_cli.refiner.chain import ranked
from odgcn_cli.refiner.features.priors import Priors
from odgcn_cli.refiner.stage import Context, TrainSet
from odgcn_cli.refiner.stages import odgcn
from odgcn_cli.refiner.targets import match_rate
from odgcn_cli.structures import Detections

NAMES = ("ssd-mobilenet-v1", "frcnn-inception-v2", "retinanet-r50", "detr-r50")
VARIANTS = {  # per-class parameters, more channels, AP-aligned loss
    "Per-class parameters": (True, False, False),
    "32 channels, with biases and three poolings": (False, True, False),
    "AP-aligned loss": (False, False, True),
    "All three": (True, True, True),
}
ADJACENCIES = {  # D counts neighbours, A keeps its diagonal
    "D counts neighbours, with the diagonal (the paper)": (True, True),
    "D counts neighbours, no diagonal": (True, False),
    "D sums weights, with the diagonal": (False, True),
    "D sums weights, no diagonal": (False, False),
}
STEPS, IMAGES_A_STEP = 600, 32


class Gate(nn.Module):
    """Equations 2 and 4, ending in an exponential, since the last ReLU dies when weights start small."""

    def __init__(self, adjacency: Tensor, per_class: bool, wide: bool) -> None:
        super().__init__()
        self.adjacency, nodes = adjacency, len(adjacency) if per_class else 1
        self.first = nn.Linear(3, 32) if wide else nn.Linear(1, 4, bias=False)
        self.second = nn.Parameter(torch.full((nodes, self.first.out_features), 0.0))
        self.alpha, self.b = nn.Parameter(torch.ones(nodes, 1)), nn.Parameter(torch.zeros(nodes))
        self.first.weight.data.abs_()

    def forward(self, pooled: Tensor) -> Tensor:
        """(I, C) from (I, C, 3)."""

        def spread(features: Tensor) -> Tensor:
            return self.alpha * (self.adjacency @ features) + features

        hidden = self.first(spread(pooled[..., : self.first.in_features])).relu()
        return (spread((hidden * self.second).sum(2, keepdim=True))[..., 0] + self.b).exp()


def forward(
    gate: Gate, pooled: Tensor, matrix: odgcn.Matrix, images: np.ndarray
) -> tuple[np.ndarray, Tensor, Tensor]:
    """The rows of these sorted images, their new vectors, and the gates."""
    rows, gates = np.flatnonzero(np.isin(matrix.slot, images)), gate(pooled[images])
    mine = gates[np.searchsorted(images, matrix.slot[rows])[:, None], matrix.node[rows]]
    return rows, odgcn.normalise(torch.from_numpy(matrix.confidence[rows]), mine), gates


def inputs(detections: Detections, classes: int) -> tuple[Tensor, odgcn.Matrix]:
    best, mean, total = (odgcn.Matrix.of(detections, classes, kind) for kind in ("max", "mean", "sum"))
    return torch.from_numpy(np.stack([best.pooled, mean.pooled, np.log1p(total.pooled)], 2)).float(), best


def variant(train_set: TrainSet, new: Detections, per_class: bool, wide: bool, aligned: bool) -> np.ndarray:
    torch.manual_seed(0)
    priors, rng = train_set.context.priors, np.random.default_rng(0)
    gate = Gate(torch.from_numpy(odgcn.adjacency_of(priors.graph)), per_class, wide)
    pooled, matrix = inputs(train_set.detections, len(priors.count))
    rate, counts = map(torch.from_numpy, match_rate(train_set.truth, train_set.detections))
    weight, entry = (
        counts * torch.from_numpy(priors.rarity(train_set.detections.label, 0.5)),
        matrix.true_entry(train_set),
    )
    optimiser = torch.optim.Adam(gate.parameters(), odgcn.RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, STEPS)
    for _ in range(STEPS):
        rows, vectors, gates = forward(
            gate, pooled, matrix, np.unique(rng.integers(len(pooled), size=IMAGES_A_STEP))
        )
        if (
            aligned
        ):  # toward the share of COCO's thresholds at which the row is right, with classes evened out
            loss = nn.functional.binary_cross_entropy(vectors[:, 0], rate[rows], weight[rows] / weight.mean())
        else:
            loss = odgcn.loss(vectors[np.arange(len(rows)), entry[rows]], gates)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    pooled, matrix = inputs(new, len(priors.count))
    return forward(gate, pooled, matrix, np.arange(len(pooled)))[1][:, 0].detach().numpy()


def adjacency(graph: np.ndarray, counts: bool, diagonal: bool) -> np.ndarray:
    edges = np.pad(graph + diagonal * np.eye(len(graph)), (0, 1))
    degree = (edges > 0 if counts else edges).sum(axis=1, keepdims=True)
    return (edges / degree.clip(min=1e-9)).astype(np.float32)


def prepared(training: tuple[Rows, Truth], test: tuple[Rows, Truth]) -> tuple[TrainSet, Detections]:
    torch.set_num_threads(1)
    with TemporaryDirectory() as scratch:
        detections, labels = Path(scratch, "detections.json"), Path(scratch, "truth.json")
        seen, other = (
            align(read_detections(write(detections, rows)), read_ground_truth(write(labels, truth)))
            for rows, truth in (training, test)
        )
    graph = graphs.bundled_for("cooccurrence", seen.truth.classes.names)
    context = Context(Priors.fit(seen.truth, graph.weights))
    return TrainSet(seen.truth, ranked(seen.detections), context), ranked(other.detections)


def gains(rows: Rows, truth: Truth, new: Detections, scores: list[np.ndarray]) -> list[float]:
    outputs = (
        [rows[n] | {"score": s} for n, s in zip(new.row, each.tolist(), strict=True)] for each in scores
    )
    baseline = average_precision(truth, rows)
    return [average_precision(truth, output) - baseline for output in outputs]


def measure_adjacencies(data: Path, name: str) -> list[float]:
    training, test = thirds(*map(read, files_of(data, name)))
    train_set, new = prepared(training, test)
    stages = (
        odgcn.ODGCN.fit(
            train_set, keep_classes=True, adjacency_of=partial(adjacency, counts=counts, diagonal=diagonal)
        )
        for counts, diagonal in ADJACENCIES.values()
    )
    return gains(*test, new, [stage.apply(new, train_set.context).score for stage in stages])


def measure(data: Path, name: str) -> list[float]:
    training, (rows, truth) = thirds(*map(read, files_of(data, name)))
    train_set, new = prepared(training, (rows, truth))
    with TemporaryDirectory() as scratch:
        empty, names = Path(scratch, "empty.npz"), train_set.truth.classes.names
        graphs.save(graphs.Graph(names, np.eye(len(names)), "cooccurrence", "no edges"), empty)
        by_default = [refined(training, rows, *flags) for flags in ((), ("--graph", empty))]
    scores = [odgcn.ODGCN.fit(train_set, keep_classes=True).apply(new, train_set.context).score]
    scores += [variant(train_set, new, *choices) for choices in VARIANTS.values()]
    with_graph, without = (average_precision(truth, output) for output in by_default)
    return [*gains(rows, truth, new, scores), with_graph - without]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--adjacency", action="store_true", help="Compare four readings of D^-1 A instead.")
    parser.add_argument("names", nargs="*", default=NAMES)
    options = parser.parse_args()
    task = measure_adjacencies if options.adjacency else measure
    with ProcessPoolExecutor(options.jobs) as pool:
        columns = list(pool.map(partial(task, options.data), options.names))
    header("", *options.names)
    titles = ("As published", *VARIANTS, "The default refiner, less the same with a graph of no edges")
    for cells in zip(ADJACENCIES if options.adjacency else titles, *columns, strict=True):
        line(*cells)


if __name__ == "__main__":
    main()
