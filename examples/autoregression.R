# An autoregression in base R. Run as: Rscript autoregression.R INPUT_DIRECTORY OUTPUT_FILE
#
# For each target and horizon, it regresses the change of the value's fourth root on the two latest weekly
# changes, over all locations at once. The quantiles are those of the residuals.

arguments <- commandArgs(trailingOnly = TRUE)
json <- readLines(file.path(arguments[1], "request.json"), encoding = "UTF-8")
data <- read.csv(
  file.path(arguments[1], "data.csv"),
  colClasses = "character", na.strings = "", check.names = FALSE, encoding = "UTF-8"
)

# With the jsonlite package, fromJSON(json) replaces this function.
read_list <- function(name) {
  items <- sub(sprintf('.*?"%s": \\[(.*?)\\][,}].*', name), "\\1", json, perl = TRUE)
  scan(text = items, what = "", sep = ",", quote = '"', strip.white = TRUE, quiet = TRUE)
}
horizons <- as.integer(read_list("horizons"))
levels <- as.numeric(read_list("levels"))
newest_week <- as.Date(read_list("target_end_dates")[1]) - 7
key_columns <- setdiff(names(data), c("week_end", "value"))  # signal, location and any group columns.
WEEK_COUNT <- 156
MIN_EXAMPLES <- 20

# Row 1 of a matrix is the newest week. Returns, for each row, the row that is `weeks` older.
shift_rows <- function(values, weeks) {
  rows <- seq_len(nrow(values)) + weeks
  values[ifelse(rows >= 1 & rows <= nrow(values), rows, NA), , drop = FALSE]
}

forecast_target <- function(rows) {
  rows$age <- as.integer(newest_week - as.Date(rows$week_end, "%Y-%m-%d")) %/% 7 + 1
  rows <- rows[rows$age <= WEEK_COUNT, ]
  keys <- do.call(paste, c(rows[key_columns], sep = "\r"))
  series <- rows[!duplicated(keys), key_columns]
  roots <- matrix(NA_real_, WEEK_COUNT, nrow(series))
  roots[cbind(rows$age, match(keys, unique(keys)))] <- as.numeric(rows$value)^0.25
  changes <- roots - shift_rows(roots, 1)
  scales <- sqrt(colMeans(changes^2, na.rm = TRUE))
  standardize <- function(values) as.vector(sweep(values, 2, scales, "/"))
  features <- cbind(standardize(changes), standardize(shift_rows(changes, 1)))
  newest_features <- features[as.vector(row(roots)) == 1, , drop = FALSE]

  do.call(rbind, lapply(seq_along(horizons), function(step) {
    outcomes <- standardize(shift_rows(roots, -step) - roots)
    is_complete <- complete.cases(features, outcomes)
    if (sum(is_complete) < MIN_EXAMPLES) return(NULL)
    model <- lm.fit(features[is_complete, ], outcomes[is_complete])
    centres <- roots[1, ] + scales * drop(newest_features %*% model$coefficients)
    values <- pmax(centres + outer(scales, quantile(model$residuals, levels)), 0)^4
    # A series with no recent values gets NA, which means no forecast.
    data.frame(
      series[row(values), ], horizon = horizons[step], output_type = "quantile",
      output_type_id = levels[col(values)], value = as.vector(values), check.names = FALSE
    )
  }))
}

data <- data[data$signal %in% read_list("targets"), ]
forecasts <- do.call(rbind, lapply(split(data, data$signal), forecast_target))
if (is.null(forecasts)) {
  columns <- c(key_columns, "horizon", "output_type", "output_type_id", "value")
  writeLines(paste(columns, collapse = ","), arguments[2])
} else {
  write.csv(forecasts, arguments[2], row.names = FALSE)
}
