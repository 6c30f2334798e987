labels: labels/numbers.txt
