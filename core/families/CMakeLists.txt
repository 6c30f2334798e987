boxserve_layer(families
  SOURCES
    detectron2.cc
    detr.cc
    evidence.cc
    family.cc
    geometry.cc
    tensors.cc
    torchvision.cc
    yolo.cc
    yolo_head.cc
  USES formats runtime)

target_sources(boxserve_families PRIVATE masks.cc)
set_source_files_properties(masks.cc PROPERTIES COMPILE_OPTIONS -O3)
