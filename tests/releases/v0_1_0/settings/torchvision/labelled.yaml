family: torchvision
labels: [background, rectangle, ellipse, triangle]
min_size: 192
max_size: 400
min_score: 0.6
nms_iou: 0.4
max_detections: 150
