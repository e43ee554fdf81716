"""Runs a recipe's code so that it sees no later data and carries nothing from one round to the next."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from unittest.mock import patch

from threadpoolctl import threadpool_limits

from tapestry_assets.engine.processes import SINGLE_THREADED
from tapestry_assets.engine.versions import unload_plugin
from tapestry_assets.settings.home import MODEL_DOMAIN_VARIABLE
from tapestry_assets.store.visibility import limit_visibility
from tapestry_models.data.domain import Domain
from tapestry_models.errors import LeakError
from tapestry_models.forecasting.interface import get_module_name
from tapestry_models.forecasting.network.device import use_single_thread
from tapestry_models.recipes.external import Plugin
from tapestry_models.recipes.fits import ModelSpec
from tapestry_models.recipes.recipe import Recipe


@contextmanager
def isolate_model(spec: ModelSpec, domain: Domain, limit: datetime | None) -> Iterator[None]:
    """Hide releases after `limit`. A plug-in's modules are imported anew, which resets their globals.

    A plug-in gets one numerical thread in every process, because rounding depends on the thread count.
    """
    with ExitStack() as stack:
        if isinstance(spec, Plugin):
            unload_plugin(get_module_name(spec))
            stack.enter_context(threadpool_limits(1))
            stack.enter_context(patch.dict(os.environ, SINGLE_THREADED))  # For libraries not yet loaded.
            stack.enter_context(patch.dict(os.environ, {MODEL_DOMAIN_VARIABLE: domain.name}))
            if "torch" in sys.modules:
                stack.enter_context(use_single_thread())
        if limit:
            stack.enter_context(limit_visibility(limit))
        yield


@contextmanager
def isolate_round(recipe: Recipe, domain: Domain, round_index: int) -> Iterator[None]:
    reference = domain.get_reference_date(round_index)
    try:
        with isolate_model(
            recipe.forecaster, domain, domain.deadlines.get_deadline(reference) if recipe.realtime else None
        ):
            yield
    except LeakError as error:
        raise LeakError(f"Round {reference}: {error}") from None
