family: detr
labels: [one, two, three]
min_size: 96
max_size: 120
min_score: 0.1
max_detections: 4
