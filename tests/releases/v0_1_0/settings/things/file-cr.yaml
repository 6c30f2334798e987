labels: labels/cr.txt
