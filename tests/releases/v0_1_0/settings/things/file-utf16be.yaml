labels: labels/utf16be.txt
