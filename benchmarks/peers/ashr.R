# Reads data sets of `n` estimates and their errors. Writes ashr's sign, or 0, for a 5% false sign rate.
arguments <- commandArgs(trailingOnly = TRUE)
n <- as.integer(arguments[3])
values <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
signs <- apply(array(values, c(n, 2, length(values) / (2 * n))), 3, function(data) {
  result <- ashr::ash(data[, 1], data[, 2])$result
  sign(result$PositiveProb - result$NegativeProb) * (result$svalue <= 0.05)
})
writeBin(as.double(signs), arguments[2])
