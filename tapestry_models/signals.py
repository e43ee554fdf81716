"""Signal names and the hubs' task definitions."""

PATHOGENS = ("flu", "covid", "rsv")
ADMISSIONS = tuple(f"{pathogen}_admissions" for pathogen in PATHOGENS)
ED_SHARES = tuple(f"{pathogen}_ed" for pathogen in PATHOGENS)
TARGETS = ADMISSIONS + ED_SHARES

# The study's covariate groups. Kinsa and the claims signals are not public.
COVARIATE_GROUPS = {
    "inpatient": ("flu_inpatient_claims", "covid_inpatient_claims"),
    "outpatient": ("flu_outpatient_claims", "covid_outpatient_claims"),
    "wastewater": ("flu_wastewater", "covid_wastewater", "rsv_wastewater"),
    "kinsa": ("kinsa",),
    "ilinet": ("ili_percent",),
    "lab": ("flu_positivity",),
    "flusurv": ("flusurv_rate",),
}
COVARIATES = tuple(signal for group in COVARIATE_GROUPS.values() for signal in group)
SIGNALS = (*TARGETS, *COVARIATES, "covidnet_rate", "rsvnet_rate")

# Under the study's schedule, these series lack their newest week.
DELAYED = ("ili_percent", "flu_positivity", "flusurv_rate")

HORIZONS = (0, 1, 2, 3)
LEVELS = (0.01, 0.025, *(step / 20 for step in range(1, 20)), 0.975, 0.99)

US_WEIGHT = 0.2  # In relative WIS; the states and DC share the remaining weight.
ED_WEIGHT = 0.5  # In the composite score; admissions have weight 1.

# A forecast table has one row per task: these keys, then one column per level.
TASK_COLUMNS = ("signal", "reference_date", "location", "horizon")
QUANTILE_COLUMNS = tuple(f"q{level}" for level in LEVELS)


def get_pathogen(target: str) -> str:
    return target.split("_")[0]


def unit_of(target: str) -> float:
    """Return the reporting resolution of `target`."""
    return 1.0 if target in ADMISSIONS else 0.0001
