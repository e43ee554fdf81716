"""The built-in domain of CDC's flu, COVID-19 and RSV hubs."""

from math import isnan

from tapestry_models.data.deadlines import CDC_DEADLINES
from tapestry_models.data.domain import CDC_NAME, Covariate, Domain, Location, Target
from tapestry_models.data.hubs import HUBS
from tapestry_models.places import LOCATIONS, PLACES, SCORED, STATES
from tapestry_models.signals import (
    ADMISSIONS,
    ED_SHARES,
    ED_WEIGHT,
    HORIZONS,
    LEVELS,
    SIGNALS,
    TARGETS,
    get_pathogen,
)

CDC = Domain(
    CDC_NAME,
    locations=tuple(
        Location(
            place.code,
            place.name,
            population=place.population,
            latitude=None if isnan(place.latitude) else place.latitude,
            longitude=None if isnan(place.longitude) else place.longitude,
            parent="US" if place.code in LOCATIONS[STATES] else None,
            abbreviation=place.abbreviation,
            is_scored=place.code in LOCATIONS[SCORED],
        )
        for place in PLACES
    ),
    targets=(
        *(Target(name, "count", get_pathogen(name)) for name in ADMISSIONS),
        *(Target(name, "proportion", get_pathogen(name), weight=ED_WEIGHT) for name in ED_SHARES),
    ),
    hubs=tuple(HUBS.values()),
    deadlines=CDC_DEADLINES,
    horizons=HORIZONS,
    levels=LEVELS,
    first_season="2022-23",
    covariates=tuple(Covariate(name) for name in SIGNALS if name not in TARGETS),
)
