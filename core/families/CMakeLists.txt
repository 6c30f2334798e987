boxserve_layer(families
  SOURCES
    detectron2.cc
    detr.cc
    family.cc
    geometry.cc
    labels.cc
    probe.cc
    tensors.cc
    torchvision.cc
    yolo.cc
    yolo_head.cc
    yolo_layout.cc
  USES formats runtime)

target_sources(boxserve_families PRIVATE masks.cc)
set_source_files_properties(masks.cc PROPERTIES COMPILE_OPTIONS -O3)
