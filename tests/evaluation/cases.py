"""Small data sets, and the reference implementations' view of them."""

import io
from contextlib import redirect_stdout
from dataclasses import replace

import numpy as np
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from odgcn_cli.structures import Classes, Detections, Federated, GroundTruth, Images

TWELVE = ["AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl"]


def make_truth(image, label, xywh, crowd=None, *, n_images, names):
    xywh = np.array(xywh, float).reshape(-1, 4)
    return GroundTruth(
        Images(
            tuple(range(1, n_images + 1)),
            tuple(f"{i}.png" for i in range(n_images)),
            np.full((n_images, 2), 400.0),
        ),
        Classes(tuple(range(1, len(names) + 1)), tuple(names)),
        np.array(image, int),
        np.array(label, int),
        xywh,
        xywh[:, 2] * xywh[:, 3],
        np.zeros(len(xywh), bool) if crowd is None else np.array(crowd, bool),
    )


@st.composite
def awkward(draw):
    """Coarse boxes and scores, for ties in both; crowds; sizes on COCO's borders; perhaps no detections."""
    n_images, n_classes = draw(st.integers(1, 4)), draw(st.integers(1, 3))
    n_objects, n_rows = draw(st.integers(1, 25)), draw(st.sampled_from([0, 1, 5, 40, 150]))
    rng = np.random.default_rng(draw(st.integers(0, 10_000)))
    xywh = np.hstack(
        [16 * rng.integers(3, size=(n_objects, 2)), rng.choice([16, 32, 40, 96, 128], (n_objects, 2))]
    )
    crowd = (rng.random(n_objects) < 0.2) & (np.arange(n_objects) > 0)
    image, label = rng.integers(n_images, size=n_objects), rng.integers(n_classes, size=n_objects)
    truth = make_truth(image, label, xywh, crowd, n_images=n_images, names="abc"[:n_classes])
    of = rng.integers(n_objects, size=n_rows)
    stray = rng.random(n_rows) < 0.2
    detections = Detections.of(
        np.where(stray, rng.integers(n_images, size=n_rows), image[of]),
        np.where(stray, rng.integers(n_classes, size=n_rows), label[of]),
        xywh[of] + rng.choice([0, 0, 0, 4, -4, 8], (n_rows, 4)),
        rng.integers(6, size=n_rows) / 5,
    )
    return truth, detections


def federate(truth, seed=0):
    rng, truth = np.random.default_rng(seed), truth[~truth.crowd]
    present = np.unique(truth.key(truth.image, truth.label))
    absent = np.setdiff1d(np.arange(len(truth.images) * len(truth.classes)), present)
    negative, partly = (keys[rng.random(len(keys)) < 0.4] for keys in (absent, present))
    frequency = tuple("rcf"[c % 3] for c in range(len(truth.classes)))
    return replace(truth, federated=Federated(negative, partly, frequency), cap=None)


def simulate(n_images=200, names=("cat", "dog", "bird"), seed=0):
    """Four objects an image, each with a right and a wrong row; `rescored(skill)` ranks them."""
    rng, n = np.random.default_rng(seed), 4 * n_images
    image, label = np.repeat(np.arange(n_images), 4), rng.permutation(n) % len(names)
    xywh = np.tile(
        [[10, 10, 60, 60], [110, 10, 20, 20], [210, 10, 60, 70], [10, 150, 120, 120]], (n_images, 1)
    )
    truth = make_truth(image, label, xywh, n_images=n_images, names=names)
    boxes = np.vstack([xywh + rng.uniform(-1, 1, (n, 4)), xywh + np.array([100, 270, 0, 0])])

    def rescored(skill, noise_seed=0):
        logit = np.repeat([skill, -skill], n) + np.random.default_rng([seed, noise_seed]).normal(size=2 * n)
        return Detections.of(np.tile(image, 2), np.tile(label, 2), boxes, 1 / (1 + np.exp(-logit)))

    return truth, rescored


def as_coco(truth):
    ids, classes = truth.images.ids, truth.classes.ids
    images = [
        {"id": id_, "file_name": name, "width": 400, "height": 400}
        for id_, name in zip(ids, truth.images.file_names, strict=True)
    ]
    categories = [{"id": id_, "name": name} for id_, name in zip(classes, truth.classes.names, strict=True)]
    if federated := truth.federated:
        for i, image in enumerate(images):
            lists = {
                "neg_category_ids": federated.negative,
                "not_exhaustive_category_ids": federated.not_exhaustive,
            }
            for field, keys in lists.items():
                image[field] = [classes[key % len(classes)] for key in keys if key // len(classes) == i]
        for category, frequency in zip(categories, federated.frequency, strict=True):
            category["frequency"] = frequency
    columns = (truth.image, truth.label, truth.xywh, truth.area, truth.crowd.astype(int))
    annotations = [
        {"id": n, "image_id": ids[i], "category_id": classes[c], "bbox": box, "area": area, "iscrowd": crowd}
        for n, (i, c, box, area, crowd) in enumerate(zip(*(c.tolist() for c in columns), strict=True), 1)
    ]
    return {"info": {}, "images": images, "categories": categories, "annotations": annotations}


def as_results(truth, detections):
    columns = (detections.image, detections.label, detections.xywh, detections.score)
    return [
        {"image_id": truth.images.ids[i], "category_id": truth.classes.ids[c], "bbox": box, "score": score}
        for i, c, box, score in zip(*(column.tolist() for column in columns), strict=True)
    ]


def pycocotools(truth, detections, max_dets=(1, 10, 100)):
    """The evaluator, after it has run."""
    with redirect_stdout(io.StringIO()):
        labelled = COCO()
        labelled.dataset = as_coco(truth)
        labelled.createIndex()
        results = labelled.loadRes(as_results(truth, detections)) if len(detections) else COCO()
        evaluator = COCOeval(labelled, results, "bbox")
        evaluator.params.maxDets = list(max_dets)
        evaluator.evaluate()
        evaluator.accumulate()
        if len(max_dets) == 3:
            evaluator.summarize()
    return evaluator


def defined(table):
    return table[table > -1].mean() if (table > -1).any() else None
