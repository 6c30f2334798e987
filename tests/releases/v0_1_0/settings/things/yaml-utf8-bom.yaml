labels: [café, 顔, bird]
max_detections: 2
