"""Ground truth on fewer classes."""

from dataclasses import replace
from itertools import compress

import numpy as np

from odgcn_cli.structures import Bools, Classes, Federated, GroundTruth, Ints


def only_classes(truth: GroundTruth, keep: Bools) -> GroundTruth:
    new_label = np.cumsum(keep) - 1

    def keys(old: Ints) -> Ints:
        image, label = np.divmod(old, len(keep))
        return (image * keep.sum() + new_label[label])[keep[label]]

    kept, federated = truth[keep[truth.label]], truth.federated
    if federated:
        frequency = tuple(compress(federated.frequency, keep))
        federated = Federated(keys(federated.negative), keys(federated.not_exhaustive), frequency)
    classes = Classes(tuple(compress(truth.classes.ids, keep)), tuple(compress(truth.classes.names, keep)))
    return replace(kept, classes=classes, label=new_label[kept.label], federated=federated)
