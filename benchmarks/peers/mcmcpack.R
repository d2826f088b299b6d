# Called by mcmcpack.py. Reads FOLDER/data, writes FOLDER/draws, and prints the seconds of sampling.
suppressMessages(library(MCMCpack))

words <- commandArgs(trailingOnly = TRUE)
folder <- words[1]
sampler <- words[2]
given <- as.list(as.numeric(words[-(1:2)]))
names(given) <- c("rows", "columns", "intercept", "sd", "scale", "chains", "warmup", "steps", "seed")

values <- readBin(file.path(folder, "data"), "double", given$rows * (given$columns + 1))
values <- matrix(values, nrow = given$rows, byrow = TRUE)
data <- list(y = values[, 1], x = values[, -1, drop = FALSE])
settings <- list(
  y ~ 0 + x, data = quote(data), b0 = c(given$intercept, rep(0, given$columns - 1)), B0 = given$sd^-2
)
if (sampler == "MCMCregress") {
  # Its prior for the variance must be inverse gamma. This weak one has, at the estimate of sigma, the
  # same slope as our exponential prior, so the two posteriors agree well within Monte Carlo error.
  s <- sigma(lm(y ~ 0 + x, data))
  settings <- c(settings, c0 = 0.1, d0 = s^2 * (1.1 - s / given$scale))
}
if (sampler %in% c("MCMClogit", "MCMCpoisson")) {
  # The optimal random-walk scale. The default, 1.1, accepts almost nothing in many dimensions.
  settings$tune <- 2.38 / sqrt(given$columns)
}

chain <- function(index, burnin = given$warmup, mcmc = given$steps) {
  do.call(sampler, c(settings, burnin = burnin, mcmc = mcmc, seed = 100 * given$seed + index))
}
run <- function(cores) {
  start <- Sys.time()
  draws <- parallel::mclapply(seq_len(given$chains), chain, mc.cores = cores)
  list(seconds = as.numeric(Sys.time() - start, units = "secs"), draws = unlist(draws))
}

if (given$rows < 10000) invisible(chain(0, burnin = 0, mcmc = 2))  # loads code, which is not sampling
best <- run(min(given$chains, parallel::detectCores()))
if (best$seconds < 0.3) {
  # Forking can cost more than it saves.
  serial <- run(1)
  if (serial$seconds < best$seconds) best <- serial
}
writeBin(best$draws, file.path(folder, "draws"))
cat(best$seconds)
