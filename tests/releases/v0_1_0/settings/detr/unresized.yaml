min_size: 0
min_score: 0.1
