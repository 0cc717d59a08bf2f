# Usage: Rscript msm.R panel.csv model. Prints the CPU seconds of one fit and its log-likelihood.
# The file has the columns id, time, state and male.
suppressMessages(library(msm))
arguments <- commandArgs(trailingOnly = TRUE)
panel <- read.csv(arguments[1])
allowed <- rbind(c(0, 1, 0, 1), c(1, 0, 1, 1), c(0, 1, 0, 1), 0)
rates <- crudeinits.msm(state ~ time, id, allowed, data = panel)
errors <- rbind(c(0, 0.03, 0, 0), c(0.015, 0, 0.015, 0), c(0, 0.03, 0, 0), 0)
fit_model <- switch(arguments[2],
  panel = function() msm(state ~ time, id, panel, rates),
  exact = function() msm(state ~ time, id, panel, rates, deathexact = 4),
  covariates = function() {
    msm(state ~ time, id, panel, rates,
      deathexact = 4, covariates = list("1-2" = ~male, "1-4" = ~male)
    )
  },
  # Without the scaling its optimiser overflows.
  misclassified = function() {
    panel$first <- as.numeric(!duplicated(panel$id))
    msm(state ~ time, id, panel, rates,
      deathexact = 4, ematrix = errors, obstrue = first,
      initprobs = diag(4)[panel$state[panel$first == 1], ], control = list(fnscale = 2500)
    )
  }
)
seconds <- system.time(fit <- fit_model())
cat(seconds[["user.self"]] + seconds[["sys.self"]], sprintf("%.6f", logLik(fit)), "\n")
