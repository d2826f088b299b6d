# Called by studies.py. Evaluates a call on the table d, and prints the seconds of a warm call, and then the estimate
# and standard error of one term.
words <- commandArgs(trailingOnly = TRUE)
suppressMessages(for (package in c("survival", "survey", "mice", "metafor")) library(package, character.only = TRUE))
d <- read.csv(words[1], stringsAsFactors = TRUE, na.strings = "")
call <- parse(text = words[2])

time_call <- function() {
  start <- Sys.time()
  model <<- suppressMessages(suppressWarnings(eval(call)))
  as.numeric(Sys.time() - start, units = "secs")
}

# The first call loads code.
seconds <- time_call()
if (seconds < 4) seconds <- median(replicate(if (time_call() < 0.2) 15 else 3, time_call()))
if (inherits(model, "mipo")) {
  row <- model$pooled[model$pooled$term == words[3], ]
  cat(seconds, row$estimate, sqrt(row$t))
} else {
  index <- match(words[3], names(coef(model)))
  cat(seconds, coef(model)[index], sqrt(diag(as.matrix(vcov(model))))[index])
}
