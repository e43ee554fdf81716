#!/usr/bin/env bash
# Takes an R script to a scored and audited ensemble with `pooled`, and to a valid submission.
# Usage: r_ensemble.sh SEASON ROUND FLUSIGHT_CLONE OUTPUT_DIRECTORY
set -euo pipefail
season=${1:?Give a season} round=${2:?Give a round} hub=${3:?Give a clone of FluSight}
output_directory=${4:?Give an output directory}
examples=$(dirname "$0") home=${TAPESTRY_HOME:-$HOME/.tapestry}

mkdir -p "$home/plugins"
[[ -e $home/plugins/autoregression.R ]] || cp "$examples/autoregression.R" "$home/plugins"
grep -qs '^blend:' "$home/recipes.yaml" || { echo; cat "$examples/r_ensemble.yaml"; } >>"$home/recipes.yaml"

tapestry backtest --recipe pooled --recipe team-r --recipe blend --season "$season" --seed 42
tapestry audit --recipe blend --season "$season" --seed 42
tapestry forecast --recipe blend --date "$round" --out "$output_directory"
tapestry validate "$output_directory/flusight" --hub "$hub"
