# Fits a 300-point grid prior to the file's values and errors (two runs of doubles).
# Prints the CPU seconds of the solver alone, and the log-likelihood.
path <- commandArgs(trailingOnly = TRUE)[1]
data <- matrix(readBin(path, "double", file.size(path) / 8), ncol = 2)
grid <- seq(min(data[, 1]), max(data[, 1]), length.out = 300)
L <- dnorm(outer(data[, 1], grid, "-") / data[, 2]) / data[, 2]
took <- system.time(fit <- mixsqp::mixsqp(L, control = list(verbose = FALSE)))
cat(sprintf("%.6f %.6f\n", sum(took[1:2]), sum(log(L %*% fit$x))))
