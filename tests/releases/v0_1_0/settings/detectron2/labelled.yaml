family: detectron2
labels: [rectangle, ellipse, triangle]
min_size: 256
max_size: 448
color: bgr
