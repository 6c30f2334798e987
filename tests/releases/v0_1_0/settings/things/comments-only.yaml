# min_score: 0.9
