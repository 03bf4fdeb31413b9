# Serves the peers in benchmarks/ashr.py. Each line of input names a method; the estimates go to a
# file, and a line of output says that they are there.
files <- commandArgs(trailingOnly = TRUE)
data <- matrix(readBin(files[1], "double", file.size(files[1]) / 8), ncol = 2)
y <- data[, 1]
se <- data[, 2]

ash <- function(output) {
  ashr::get_pm(ashr::ash(y, se, mixcompdist = "normal", outputlevel = output))
}

# mixsqp is given its likelihoods, on 19 scales about 0, so that only its solver is timed.
scales <- c(0, exp(seq(log(min(se) / 10), log(2 * max(abs(y))), length.out = 18)))
variances <- outer(se^2, scales^2, "+")
likelihoods <- dnorm(y / sqrt(variances)) / sqrt(variances)
moments <- likelihoods * y * (1 - se^2 / variances)

methods <- list(
  means = function() ash("PosteriorMean"),
  signs = function() ash(c("PosteriorMean", "PosteriorSD", "lfsr")),
  mixsqp = function() {
    weights <- mixsqp::mixsqp(likelihoods, control = list(verbose = FALSE))$x
    c(moments %*% weights / likelihoods %*% weights)
  }
)

requests <- file("stdin", "r")
while (length(method <- readLines(requests, 1))) {
  writeBin(methods[[method]](), files[2])
  cat("done\n")
  flush(stdout())
}
