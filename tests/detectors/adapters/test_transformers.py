import gzip
import json

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from odgcn_cli.structures.boxes import iou


def untrained(kind):
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, layer_type="basic", out_features=["stage4"]
    )
    config = getattr(transformers, f"{kind}Config")(
        backbone_config=backbone,
        id2label=dict(enumerate("abcdefg")),
        d_model=32,
        num_queries=10,
        init_std=0.3,
        **{f"{part}_layers": 1 for part in ("encoder", "decoder")},
        **{f"{part}_ffn_dim": 16 for part in ("encoder", "decoder")},
    )
    processor = getattr(transformers, f"{kind}ImageProcessor")(
        size={"shortest_edge": 64, "longest_edge": 128}
    )
    return getattr(transformers, f"{kind}ForObjectDetection")(config).eval(), processor


@pytest.mark.parametrize("kind", ["Detr", "ConditionalDetr"])  # softmax, and a sigmoid for each class
def test_rows_equal_the_librarys_own_post_processing(kind, pictures, tmp_path, detect, assert_rows):
    model, processor = untrained(kind)
    model.save_pretrained(tmp_path / "model")
    processor.save_pretrained(tmp_path / "model")
    rows = [row for row in detect(tmp_path / "model", pictures) if row["image_id"] == 2]
    image = Image.open(pictures / "2.png")
    with torch.inference_mode():
        outputs = model(**processor(image, return_tensors="pt"))
    [own] = processor.post_process_object_detection(outputs, 0.001, [image.size[::-1]])
    scores = outputs.logits[0].softmax(-1)[:, :-1] if kind == "Detr" else outputs.logits[0].sigmoid()
    query = (scores[:, own["labels"]] - own["scores"]).abs().argmin(0)
    assert_rows(rows, own["boxes"], own["scores"], own["labels"], scores[query])


def test_a_model_without_trained_heads_is_refused(pictures, tmp_path, refused):
    model, processor = untrained("Detr")
    processor.save_pretrained(tmp_path / "model")
    assert "cannot be loaded as a Hugging Face object detector" in refused(tmp_path / "model", pictures)
    model.model.save_pretrained(tmp_path / "model")
    assert "is not a trained detector" in refused(tmp_path / "model", pictures)


def test_rf_detr_runs_at_the_nearest_size_that_it_can_or_says_why_not(pictures, tmp_path, detect, refused):
    torch.manual_seed(0)
    backbone = transformers.RfDetrDinov2Config(
        hidden_size=16, num_hidden_layers=2, num_attention_heads=1, num_windows=4, out_indices=[1, 2]
    )
    config = transformers.RfDetrConfig(
        backbone_config=backbone,
        d_model=32,
        decoder_ffn_dim=16,
        decoder_layers=1,
        num_queries=20,
        group_detr=1,
    )
    transformers.RfDetrForObjectDetection(config).save_pretrained(tmp_path / "model")
    transformers.RfDetrImageProcessor(size={"height": 112, "width": 112}).save_pretrained(tmp_path / "model")
    expected = detect(tmp_path / "model", pictures / "1.png", "--size", 224)
    assert detect(tmp_path / "model", pictures / "1.png", "--size", 200) == expected != []
    assert "cannot run at --size 200, and runs at 224" in detect.err
    assert "another --size" in refused(tmp_path / "model", pictures, "--size", 56)  # fewer cells than queries


def test_detr_reproduces_its_reference_detections(data, hub_model, detect):
    rows = detect(hub_model("facebook/detr-resnet-50"), data / "coco/images/000000000776.jpg")
    reference = json.loads(gzip.decompress((data / "coco/detections/detr-r50.json.gz").read_bytes()))
    confident = [row for row in reference if row["image_id"] == 776 and row["score"] > 0.5]
    assert len(confident) == sum(row["score"] > 0.5 for row in rows) == 4
    for expected, row in zip(sorted(confident, key=lambda row: -row["score"]), rows, strict=False):
        assert iou(np.array(expected["bbox"]), np.array(row["bbox"])) > 0.97
        assert row["category_id"] == expected["category_id"]
        assert row["score"] == pytest.approx(expected["score"], abs=0.02)
        best_two = list(expected["class_scores"].items())[:2]
        assert all(row["class_scores"][id_] == pytest.approx(value, abs=0.02) for id_, value in best_two)
