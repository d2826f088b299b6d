# Called by smooths.py. Fits FOLDER/table.csv, writes FOLDER/fitted.csv, and prints the seconds of a warm fit.
words <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(mgcv))
table <- read.csv(file.path(words[1], "table.csv"), stringsAsFactors = TRUE)

fit <- function() {
  family <- switch(words[3], gaussian = gaussian(), bernoulli = binomial(), negative_binomial = nb(), gamma = Gamma("log"))
  gam(as.formula(words[2]), family, table, method = "REML")
}

found <- predict(fit(), se.fit = TRUE)
write.csv(data.frame(found), file.path(words[1], "fitted.csv"), row.names = FALSE)
cat(median(replicate(5, system.time(fit())[["elapsed"]])))
