labels: labels/no-final-newline.txt
