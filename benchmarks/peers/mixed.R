# Fits a mixed model to a CSV file by glmer with 25 nodes or by glmmTMB. Prints the CPU seconds of a
# fit with its standard errors, and then the fixed effects.
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1])
formula <- as.formula(arguments[3])
fit_model <- switch(arguments[2],
  glmer = function() lme4::glmer(formula, data, family = arguments[4], nAGQ = 25),
  glmmTMB = function() glmmTMB::glmmTMB(formula, data, family = arguments[4])
)
invisible(loadNamespace(if (arguments[2] == "glmer") "lme4" else "glmmTMB"))
seconds <- c()
while (length(seconds) < 3 && sum(seconds) < 3) {
  times <- system.time(table <- coef(summary(fit_model())))
  seconds <- c(seconds, times[["user.self"]] + times[["sys.self"]])
}
cat(min(seconds), (if (is.list(table)) table$cond else table)[, 1], "\n")
