# The R counterpart of worker.py, with the same arguments and outputs.
suppressMessages(library(glmnet))
args <- commandArgs(trailingOnly = TRUE)
folder <- args[1]
tol <- as.numeric(args[3])
cores <- if (args[4] == "processes") parallel::detectCores() else 1
calls <- as.integer(args[5])

shape <- scan(file.path(folder, "shape"), quiet = TRUE)
read_matrices <- function(name, count, rows, columns) {
  connection <- file(file.path(folder, name), "rb")
  on.exit(close(connection))
  lapply(seq_len(count), function(i) {
    structure(readBin(connection, "double", rows * columns), dim = c(rows, columns))
  })
}
X <- read_matrices("X", shape[1], shape[2], shape[3])
y <- read_matrices("y", 1, shape[2], shape[4])[[1]]
r <- read_matrices("r", 1, shape[5], shape[4])[[1]]
y <- asplit(y, 2)
for (fold in seq_len(shape[6])) {
  rows <- (seq_len(shape[2]) - 1) %% shape[6] != fold - 1
  X[[fold + 1]] <- scale(X[[1]][rows, ]) * sqrt(sum(rows) / (sum(rows) - 1))
  y[[fold + 1]] <- y[[fold + 1]][rows]
}
megabytes <- function(field) {
  line <- grep(field, readLines("/proc/self/status"), value = TRUE)
  as.numeric(gsub("\\D", "", line)) / 1024
}

glmnet.control(fdev = 0, devmax = 1)
solve_one <- function(i) {
  design <- X[[(i - 1) %% length(X) + 1]]
  family <- if (all(y[[i]] %in% 0:1)) "binomial" else "gaussian"
  glmnet(design, c(y[[i]]), family, lambda = r[, i], thresh = tol, maxit = 1e8,
         standardize = FALSE)$beta
}
invisible(gc())
cat("5", file = "/proc/self/clear_refs")
before <- megabytes("VmRSS")
cat("ready\n")
flush(stdout())
seconds <- numeric(calls)
for (call in seq_len(calls)) {
  start <- Sys.time()
  paths <- parallel::mclapply(seq_len(shape[4]), solve_one, mc.cores = cores)
  seconds[call] <- as.numeric(Sys.time() - start, units = "secs")
}
memory <- megabytes("VmHWM") - before

nonzeros <- lapply(seq_along(paths), function(i) {
  entries <- Matrix::summary(paths[[i]])
  rbind(rep(i - 1, nrow(entries)), entries$j - 1, entries$i - 1, entries$x)
})
writeBin(unlist(nonzeros), file.path(folder, "nonzeros"))
cat(sprintf('{"seconds": [%s], "megabytes": %f}\n', paste(seconds, collapse = ", "), memory))
