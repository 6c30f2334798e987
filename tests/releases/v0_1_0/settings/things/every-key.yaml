# Every key that a YOLO takes.
family: yolo
labels: [cat, dog, bird]
input_size: [96, 128]
reduce_jpeg_to: 160
color: bgr
min_score: 0.3
nms_iou: 0.4
max_detections: 4
device: cpu
precision: fp32
max_batch: 2
