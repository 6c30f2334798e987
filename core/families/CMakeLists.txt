boxserve_layer(families
  SOURCES
    cells/cell_family.cc
    cells/yolox.cc
    cells/yunet.cc
    detectron2.cc
    detr/detr.cc
    detr/logit_detr.cc
    detr/scored_detr.cc
    family.cc
    feeding/blank_runs.cc
    feeding/feeding.cc
    geometry.cc
    labels.cc
    probe.cc
    tensors.cc
    torchvision.cc
    yolo/oriented_nms.cc
    yolo/yolo.cc
    yolo/yolo_grey.cc
    yolo/yolo_head.cc
    yolo/yolo_layout.cc
    yolo/yolo_oriented.cc
  USES formats runtime)

target_sources(boxserve_families PRIVATE masks.cc)
set_source_files_properties(masks.cc PROPERTIES COMPILE_OPTIONS -O3)
