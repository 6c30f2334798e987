labels:
  2: bird
  0: cat
