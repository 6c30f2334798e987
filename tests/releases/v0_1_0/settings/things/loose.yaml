---
family: YOLO
input_size: 096  # Decimal.
color: RGB
min_score: '.3'
device: [CPU]
precision: BF16
...
