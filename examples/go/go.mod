module residual

go 1.19
