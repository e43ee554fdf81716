"""The hubs' 53 locations, in the order of every array's location axis.

Populations are those of the FluSight hub's location table; points are the Census Bureau's internal points.
"""

from math import nan
from typing import NamedTuple


class Place(NamedTuple):
    code: str
    abbreviation: str
    name: str
    population: int
    latitude: float
    longitude: float


PLACES = (
    Place("01", "AL", "Alabama", 5_157_699, 32.7396, -86.8435),
    Place("02", "AK", "Alaska", 740_133, 63.3462, -152.8371),
    Place("04", "AZ", "Arizona", 7_582_384, 34.2100, -111.6024),
    Place("05", "AR", "Arkansas", 3_088_354, 34.8955, -92.4446),
    Place("06", "CA", "California", 39_431_263, 37.1486, -119.5407),
    Place("08", "CO", "Colorado", 5_957_493, 38.9936, -105.5078),
    Place("09", "CT", "Connecticut", 3_675_069, 41.5798, -72.7467),
    Place("10", "DE", "Delaware", 1_051_917, 38.9936, -75.4474),
    Place("11", "DC", "District of Columbia", 702_250, 38.9041, -77.0171),
    Place("12", "FL", "Florida", 23_372_215, 28.4574, -82.4091),
    Place("13", "GA", "Georgia", 11_180_878, 32.6294, -83.4232),
    Place("15", "HI", "Hawaii", 1_446_146, 19.8098, -155.5061),
    Place("16", "ID", "Idaho", 2_001_619, 44.3021, -114.5956),
    Place("17", "IL", "Illinois", 12_710_158, 40.1029, -89.1526),
    Place("18", "IN", "Indiana", 6_924_275, 39.9030, -86.2840),
    Place("19", "IA", "Iowa", 3_241_488, 42.0700, -93.4933),
    Place("20", "KS", "Kansas", 2_970_606, 38.4985, -98.3834),
    Place("21", "KY", "Kentucky", 4_588_372, 37.5337, -85.2930),
    Place("22", "LA", "Louisiana", 4_597_740, 30.8578, -91.8033),
    Place("23", "ME", "Maine", 1_405_012, 45.3906, -68.6575),
    Place("24", "MD", "Maryland", 6_263_220, 38.9467, -76.6745),
    Place("25", "MA", "Massachusetts", 7_136_171, 42.1565, -71.4896),
    Place("26", "MI", "Michigan", 10_140_459, 44.8411, -85.6593),
    Place("27", "MN", "Minnesota", 5_793_151, 46.3161, -94.1995),
    Place("28", "MS", "Mississippi", 2_943_045, 32.6865, -89.6561),
    Place("29", "MO", "Missouri", 6_245_466, 38.3507, -92.4568),
    Place("30", "MT", "Montana", 1_137_233, 47.0512, -109.6348),
    Place("31", "NE", "Nebraska", 2_005_465, 41.5438, -99.8123),
    Place("32", "NV", "Nevada", 3_267_467, 39.3311, -116.6151),
    Place("33", "NH", "New Hampshire", 1_409_032, 43.6709, -71.5811),
    Place("34", "NJ", "New Jersey", 9_500_851, 40.1073, -74.6652),
    Place("35", "NM", "New Mexico", 2_130_256, 34.4391, -106.1262),
    Place("36", "NY", "New York", 19_867_248, 42.9134, -75.5963),
    Place("37", "NC", "North Carolina", 11_046_024, 35.5397, -79.1309),
    Place("38", "ND", "North Dakota", 796_568, 47.4570, -100.4619),
    Place("39", "OH", "Ohio", 11_883_304, 40.4149, -82.7120),
    Place("40", "OK", "Oklahoma", 4_095_393, 35.5894, -97.4869),
    Place("41", "OR", "Oregon", 4_272_371, 43.9715, -120.6226),
    Place("42", "PA", "Pennsylvania", 13_078_751, 40.9042, -77.8281),
    Place("44", "RI", "Rhode Island", 1_112_308, 41.5978, -71.5253),
    Place("45", "SC", "South Carolina", 5_478_831, 33.8742, -80.8543),
    Place("46", "SD", "South Dakota", 924_669, 44.4468, -100.2382),
    Place("47", "TN", "Tennessee", 7_227_750, 35.8586, -86.3494),
    Place("48", "TX", "Texas", 31_290_831, 31.4347, -99.2818),
    Place("49", "UT", "Utah", 3_503_613, 39.3350, -111.6564),
    Place("50", "VT", "Vermont", 648_493, 44.0605, -72.6734),
    Place("51", "VA", "Virginia", 8_811_195, 37.5223, -78.6682),
    Place("53", "WA", "Washington", 7_958_180, 47.4162, -120.5996),
    Place("54", "WV", "West Virginia", 1_769_979, 38.6473, -80.6183),
    Place("55", "WI", "Wisconsin", 5_960_975, 44.6285, -89.7119),
    Place("56", "WY", "Wyoming", 587_618, 42.9918, -107.5419),
    Place("US", "US", "United States", 340_110_988, nan, nan),
    Place("72", "PR", "Puerto Rico", 3_203_295, 18.2176, -66.4108),
)

LOCATIONS = tuple(location.code for location in PLACES)
POPULATIONS = tuple(location.population for location in PLACES)
US = LOCATIONS.index("US")
STATES = slice(0, US)  # The 50 states and DC.
SCORED = slice(0, US + 1)  # The states, DC and the US. Puerto Rico is last and is not scored.
