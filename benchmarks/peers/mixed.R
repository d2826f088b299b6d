# Called by mixed.py. Fits FOLDER/table.csv, writes FOLDER/fitted.csv, and prints the seconds of a warm fit.
words <- commandArgs(trailingOnly = TRUE)
folder <- words[1]
peer <- words[2]
formula <- as.formula(words[3])
family <- words[4]
package <- c(lmer = "lme4", glmer = "lme4", glmer.nb = "lme4", glmmTMB = "glmmTMB", clmm = "ordinal")[[peer]]
suppressMessages(library(package, character.only = TRUE))

table <- read.csv(file.path(folder, "table.csv"), stringsAsFactors = TRUE)
for (name in words[-(1:4)]) table[[name]] <- factor(table[[name]])
if (peer == "glmmTMB") family <- c(gaussian = "gaussian", bernoulli = "binomial", negative_binomial = "nbinom2")[[family]]

fit <- function() {
  seconds <- system.time(model <- suppressMessages(suppressWarnings(switch(peer,
    lmer = lmer(formula, table),
    glmer = glmer(formula, table, family = binomial),
    glmer.nb = glmer.nb(formula, table),
    glmmTMB = glmmTMB(formula, table, family = family),
    clmm = clmm(formula, data = table)
  ))))[["elapsed"]]
  list(seconds = seconds, model = model)
}

# The first fit loads code. That is little beside a slow fit, which is therefore run only once.
first <- fit()
seconds <- if (first$seconds > 4) first$seconds else median(replicate(3, fit()$seconds))
writeLines(format(fitted(first$model), digits = 10), file.path(folder, "fitted.csv"))
cat(seconds)
