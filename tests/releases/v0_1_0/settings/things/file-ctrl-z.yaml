labels: labels/ctrl-z.txt
