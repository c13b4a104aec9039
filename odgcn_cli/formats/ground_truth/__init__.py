"""Reading labelled boxes: COCO, LVIS, VOC and YOLO."""
