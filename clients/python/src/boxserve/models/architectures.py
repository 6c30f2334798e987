"""The detectors of torchvision and of transformers that can be exported."""

from typing import NamedTuple

# What `--trained-from` takes: the builder was given COCO's weights, or at most a backbone's.
STARTING_POINTS = ("coco", "imagenet")


class Architecture(NamedTuple):
    # The weight in a state dict whose length tells the number of classes.
    classifier_key: str
    rows_per_class: int
    # Given COCO's weights, its builder sets the epsilon of the backbone's batch norms to 0.
    zero_eps_from_coco: bool = False


_RCNN = Architecture("roi_heads.box_predictor.cls_score.weight", 1)
_RETINANET = Architecture("head.classification_head.cls_logits.weight", 9)

ARCHITECTURES = {
    "fasterrcnn_resnet50_fpn": _RCNN._replace(zero_eps_from_coco=True),
    "fasterrcnn_resnet50_fpn_v2": _RCNN,
    "fasterrcnn_mobilenet_v3_large_fpn": _RCNN,
    "fasterrcnn_mobilenet_v3_large_320_fpn": _RCNN,
    "maskrcnn_resnet50_fpn": _RCNN._replace(zero_eps_from_coco=True),
    "maskrcnn_resnet50_fpn_v2": _RCNN,
    "keypointrcnn_resnet50_fpn": _RCNN._replace(zero_eps_from_coco=True),
    "retinanet_resnet50_fpn": _RETINANET._replace(zero_eps_from_coco=True),
    "retinanet_resnet50_fpn_v2": _RETINANET,
    "fcos_resnet50_fpn": Architecture("head.classification_head.cls_logits.weight", 1),
    "ssd300_vgg16": Architecture("head.classification_head.module_list.0.weight", 4),
    "ssdlite320_mobilenet_v3_large": Architecture(
        "head.classification_head.module_list.0.1.weight", 6
    ),
}


class DetrType(NamedTuple):
    # The name of its image processor in transformers.
    processor: str
    scoring: str = "sigmoid"


# By the `model_type` in config.json.
DETR_TYPES = {
    "detr": DetrType("DetrImageProcessorPil", "softmax"),
    "conditional_detr": DetrType("ConditionalDetrImageProcessorPil"),
    "deformable_detr": DetrType("DeformableDetrImageProcessorPil"),
    "rt_detr": DetrType("RTDetrImageProcessorPil"),
    "rt_detr_v2": DetrType("RTDetrImageProcessorPil"),
    "d_fine": DetrType("RTDetrImageProcessorPil"),
    "rf_detr": DetrType("RfDetrImageProcessor"),
}
