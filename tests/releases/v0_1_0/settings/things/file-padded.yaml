labels: labels/padded.txt
