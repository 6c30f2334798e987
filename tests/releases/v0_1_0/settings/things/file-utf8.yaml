labels: labels/utf8.txt
