labels: labels/utf16le.txt
