precision: fp16
labels: [one, two, three]
