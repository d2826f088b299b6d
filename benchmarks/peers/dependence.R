# Called by dependence.py. Evaluates a call on the table d, and prints the seconds of a warm call, and then the
# estimate and standard error of one term.
words <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(words[4], character.only = TRUE))
d <- read.csv(words[1], stringsAsFactors = TRUE, na.strings = "")
call <- parse(text = words[2])

time_call <- function() {
  start <- Sys.time()
  model <<- suppressMessages(suppressWarnings(eval(call)))
  as.numeric(Sys.time() - start, units = "secs")
}

# The first call loads code.
seconds <- time_call()
if (seconds < 2) seconds <- median(replicate(if (time_call() < 0.1) 7 else 3, time_call()))
estimates <- if (inherits(model, "lme")) fixef(model) else coef(model)
index <- match(words[3], names(estimates))
cat(seconds, estimates[index], sqrt(diag(as.matrix(vcov(model))))[index])
