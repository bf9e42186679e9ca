# The R counterpart of the worker in sparse.py, with the same arguments and outputs.
suppressMessages(library(glmnet))
args <- commandArgs(trailingOnly = TRUE)
read <- function(name, kind, size) {
  path <- file.path(args[1], name)
  readBin(path, kind, file.size(path) / size)
}
y <- read("y", "double", 8)
starts <- read("starts", "integer", 4)
X <- new("dgCMatrix", i = read("rows", "integer", 4), p = starts, x = read("values", "double", 8),
         Dim = c(length(y), length(starts) - 1L))
r <- read("r", "double", 8)
megabytes <- function(field) {
  as.numeric(gsub("\\D", "", grep(field, readLines("/proc/self/status"), value = TRUE))) / 1024
}

glmnet.control(fdev = 0, devmax = 1)
cat("5", file = "/proc/self/clear_refs")
before <- megabytes("VmRSS")
seconds <- numeric(as.integer(args[4]))
for (call in seq_along(seconds)) {
  # Without pmax it reserves a dense M x L matrix.
  seconds[call] <- system.time(
    fit <- glmnet(X, y, lambda = r, thresh = as.numeric(args[3]), maxit = 1e8, pmax = 2 * length(y))
  )[["elapsed"]]
}
entries <- Matrix::summary(fit$beta)
writeBin(c(rbind(entries$j - 1, entries$i - 1, entries$x)), file.path(args[1], "nonzeros"))
memory <- megabytes("VmHWM") - before
cat(sprintf('{"seconds": [%s], "megabytes": %f}\n', paste(seconds, collapse = ", "), memory))
