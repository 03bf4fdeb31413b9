# Serves benchmarks/beside_ashr.py. It reads sequences of (y, se, x), and writes for each reading
# ashr's posterior mean, P(X <= x) and P(X >= x).
arguments <- commandArgs(trailingOnly = TRUE)
file <- arguments[1]
data <- matrix(readBin(file, "double", file.size(file) / 8), ncol = 3)
size <- as.integer(arguments[2])
mode <- if (arguments[3] == "estimate") "estimate" else 0

for (rows in split(seq_len(nrow(data)), (seq_len(nrow(data)) - 1) %/% size)) {
  y <- data[rows, 1]
  se <- data[rows, 2]
  x <- data[rows, 3]
  g <- ashr::ash(y, se, mixcompdist = "normal", mode = mode, outputlevel = "fitted_g")$fitted_g
  variances <- outer(se^2, g$sd^2, "+")
  offsets <- outer(y, g$mean, "-")
  logs <- t(log(g$pi) + t(dnorm(offsets, 0, sqrt(variances), log = TRUE)))
  weights <- exp(logs - apply(logs, 1, max))
  weights <- weights / rowSums(weights)
  kept <- t(g$sd^2 / t(variances))
  means <- y - (1 - kept) * offsets
  means[, g$sd == 0] <- g$mean[1]
  sds <- sqrt(kept) * se
  data[rows, ] <- c(
    rowSums(weights * means),
    rowSums(weights * pnorm(x, means, sds)),
    rowSums(weights * pnorm(-x, -means, sds))
  )
}
writeBin(c(data), file)
