# Rscript power.R DESIGN.csv FAMILY REPLICATIONS INTERCEPT SLOPE GROUP_SD: print the power of a plain loop.
arguments <- commandArgs(trailingOnly = TRUE)
design <- read.csv(arguments[1])
family <- arguments[2]
values <- as.numeric(arguments[4:6])
n <- nrow(design)
set.seed(1)

is_significant <- function() {
  eta <- values[1] + values[2] * design$arm + rnorm(max(design$g), 0, values[3])[design$g]
  design$y <- switch(family,
    gaussian = rnorm(n, eta),
    bernoulli = rbinom(n, 1, plogis(eta)),
    poisson = rpois(n, exp(eta))
  )
  fit <- if (values[3] > 0) {
    suppressMessages(lme4::lmer(y ~ arm + (1 | g), design))
  } else if (family == "gaussian") {
    lm(y ~ arm, design)
  } else {
    glm(y ~ arm, if (family == "poisson") poisson() else binomial(), design)
  }
  # Between-group degrees of freedom for a cluster trial, and a Wald test for a GLM.
  df <- if (values[3] > 0) max(design$g) - 2 else if (family == "gaussian") n - 2 else Inf
  coef(summary(fit))["arm", 3] > qt(0.975, df)
}

cat(mean(replicate(as.integer(arguments[3]), is_significant())))
