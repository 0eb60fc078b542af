module draw

go 1.22
