labels: labels/punctuation.txt
