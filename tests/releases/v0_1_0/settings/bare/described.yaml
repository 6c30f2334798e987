family: yolo
labels: {0: cat, 1: dog, 2: bird}
input_size: 160
