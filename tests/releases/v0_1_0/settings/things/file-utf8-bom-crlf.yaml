labels: labels/utf8-bom-crlf.txt
