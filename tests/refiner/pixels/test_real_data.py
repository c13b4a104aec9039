"""The default backbone on real photographs of protective equipment, with a YOLOv8m's boxes.

On so few images AP is mostly noise, so the measure is the log-loss of the scores, on images not fitted to.
"""

from dataclasses import replace

import numpy as np

from odgcn_cli.alignment.splits import read_aligned
from odgcn_cli.refiner.chain import ranked
from odgcn_cli.refiner.pixels.backbone import Backbone
from odgcn_cli.refiner.pixels.source import Pixels, one_thread_each
from odgcn_cli.refiner.pixels.spec import DEFAULT_BACKBONE, BackboneSpec
from odgcn_cli.refiner.stage import Step
from odgcn_cli.refiner.stages.hkrm import HKRM
from odgcn_cli.refiner.targets import match_rate
from odgcn_cli.refiner.validation.cross_validation import CrossValidator
from odgcn_cli.refiner.validation.related import with_groups
from odgcn_cli.structures.arrays import rank_within

IMAGES = 260


def test_an_images_own_pixels_give_better_scores_than_others(data, hub_model):
    backbone = Backbone(BackboneSpec(hub_model(DEFAULT_BACKBONE), 224), "cpu")
    both = read_aligned(data / "field/ppe/yolov8m.json.gz", data / "field/ppe/data.yaml")
    groups = with_groups(both.truth, None).images.groups
    unrelated = np.random.default_rng(0).permutation(np.unique(groups, return_index=True)[1])
    truth = both.truth.only_images(np.sort(unrelated[:IMAGES]))
    rows = ranked(both.on_images_of(truth).detections)
    rows = rows[(rank_within(rows.image, rows.score) < 32)]
    rows = replace(rows, row=np.arange(len(rows)))
    pixels = Pixels.of_files(backbone, truth.images.folder, truth.images, rows, False, truth)
    rate, counts = match_rate(truth, rows)

    def loss(pixels):
        """Each half of the images, by the heads of the other."""
        validator, total = CrossValidator(truth, rows, [Step(HKRM, modules=())], pixels=pixels), 0.0
        for half in range(2):
            with one_thread_each():
                chain = validator.fit(np.arange(IMAGES) % 2 != half)[0]
                out = chain.apply(rows[rows.image % 2 == half], pixels)
            right = rate[out.row]
            total -= (right * np.log(out.score) + (1 - right) * np.log1p(-out.score)) @ counts[out.row]
        return total

    shuffled = replace(pixels, regions=np.random.default_rng(0).permutation(pixels.regions))
    assert loss(pixels) < 0.98 * loss(shuffled)
