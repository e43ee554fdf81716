"""The study's 48 architectures, labelled by their rank among its first 309 configurations."""

from typing import Any

from tapestry_models.recipes.network import Architecture
from tapestry_models.signals import COVARIATE_GROUPS

_PATHOGEN_MLP = {"grouping": "pathogen", "encoder": "mlp"}
_TARGET_MLP = {"grouping": "target", "encoder": "mlp"}
_TARGET_CONVOLUTION = {"grouping": "target", "encoder": "convolution"}
_ALL_GROUPS = tuple(COVARIATE_GROUPS)


def _build(backbone: dict[str, str], spatial: str, *covariates: str, **options: Any) -> Architecture:
    return Architecture.model_validate({**backbone, "spatial": spatial, "covariates": covariates, **options})


ARCHITECTURES: dict[str, Architecture] = {
    "c1": _build(_PATHOGEN_MLP, "distance"),
    "c2": _build(_TARGET_MLP, "none", *(group for group in _ALL_GROUPS if group != "outpatient")),
    "c3": _build(_TARGET_MLP, "neighbors", "kinsa"),
    "c4": _build(_PATHOGEN_MLP, "distance", "ilinet", coordinates=True),
    "c5": _build(_TARGET_MLP, "gravity", "kinsa"),
    "c6": _build(_TARGET_MLP, "distance", "ilinet"),
    "c7": _build(_TARGET_MLP, "neighbors", "ilinet"),
    "c8": _build(_PATHOGEN_MLP, "none", "wastewater"),
    "c9": _build(_PATHOGEN_MLP, "gravity", "kinsa"),
    "c10": _build(_PATHOGEN_MLP, "none", *_ALL_GROUPS, covariate_encoder="shared"),
    "c11": _build(_TARGET_MLP, "distance", "kinsa"),
    "c12": _build(_PATHOGEN_MLP, "none", "lab"),
    "c13": _build(_TARGET_MLP, "gravity"),
    "c14": _build(_TARGET_MLP, "distance", coordinates=True),
    "c15": _build(_PATHOGEN_MLP, "none", *_ALL_GROUPS),
    "c16": _build(_TARGET_MLP, "none", "kinsa", coordinates=True),
    "c17": _build(_TARGET_MLP, "none", "lab"),
    "c19": _build(_TARGET_MLP, "none"),
    "c20": _build(_TARGET_MLP, "none", "ilinet"),
    "c21": _build(_PATHOGEN_MLP, "none", "ilinet"),
    "c22": _build(_PATHOGEN_MLP, "none", *_ALL_GROUPS, signal_features="smooth_multiscale"),
    "c23": _build(_TARGET_MLP, "gravity", "ilinet"),
    "c24": _build(_TARGET_MLP, "distance", "kinsa", coordinates=True),
    "c25": _build(_PATHOGEN_MLP, "neighbors", "kinsa"),
    "c26": _build(_PATHOGEN_MLP, "neighbors", *_ALL_GROUPS),
    "c27": _build(_TARGET_MLP, "none", "inpatient"),
    "c29": _build(_TARGET_MLP, "neighbors", *_ALL_GROUPS, signal_features="multiscale"),
    "c39": _build(_TARGET_MLP, "broadcast", *_ALL_GROUPS, covariate_encoder="shared"),
    "c44": _build(_TARGET_CONVOLUTION, "none", *_ALL_GROUPS, signal_features="multiscale"),
    "c45": _build(_TARGET_CONVOLUTION, "none", "lab"),
    "c47": _build(_PATHOGEN_MLP, "broadcast", "ilinet"),
    "c73": _build(_TARGET_MLP, "neighbors", *_ALL_GROUPS, covariate_encoder="smooth"),
    "c79": _build(_TARGET_CONVOLUTION, "neighbors", *_ALL_GROUPS),
    "c90": _build(_PATHOGEN_MLP, "none", coordinates=True),
    "c95": _build(_TARGET_MLP, "pooled", *_ALL_GROUPS),
    "c103": _build(_TARGET_CONVOLUTION, "broadcast", "kinsa"),
    "c112": _build(_PATHOGEN_MLP, "broadcast", *_ALL_GROUPS, signal_features="multiscale"),
    "c116": _build(_TARGET_CONVOLUTION, "none", "ilinet", coordinates=True),
    "c134": _build(_PATHOGEN_MLP, "neighbors", *_ALL_GROUPS, signal_features="smooth_multiscale"),
    "c152": _build(_TARGET_MLP, "broadcast", *_ALL_GROUPS, signal_features="smooth_multiscale"),
    "c159": _build(_TARGET_CONVOLUTION, "none", *_ALL_GROUPS, covariate_encoder="shared"),
    "c166": _build(_TARGET_CONVOLUTION, "gravity", "ilinet"),
    "c184": _build(_TARGET_CONVOLUTION, "broadcast", *_ALL_GROUPS, covariate_encoder="smooth"),
    "c190": _build(_TARGET_CONVOLUTION, "distance", "kinsa", coordinates=True),
    "c199": _build(_TARGET_MLP, "none", *_ALL_GROUPS, covariate_encoder="raw"),
    "c212": _build(_TARGET_CONVOLUTION, "distance"),
    "c241": _build(_PATHOGEN_MLP, "broadcast", *_ALL_GROUPS, covariate_encoder="smooth"),
    "c267": _build(_PATHOGEN_MLP, "neighbors", *_ALL_GROUPS, covariate_encoder="raw"),
}
