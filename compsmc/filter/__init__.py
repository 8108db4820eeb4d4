"""A differentiable particle filter for any state-space model. See docs/filter.md."""

from compsmc.filter.checks import as_arrays
from compsmc.filter.compiling import jit
from compsmc.filter.continuous import Moment, euler_model, time_grid
from compsmc.filter.counts import (
    binomial_log_density,
    euler_multinomial_log_density,
    negative_binomial_log_density,
    poisson_log_density,
)
from compsmc.filter.distributions import gaussian_log_density, gumbel_softmax
from compsmc.filter.gradients import Discounted, GradientEstimator, OptimalTransport, SoftResampling
from compsmc.filter.model import Model, ModelWarning
from compsmc.filter.prediction import Prediction, forecast, predict
from compsmc.filter.quantiles import Quantiles
from compsmc.filter.resampling import multinomial, residual, stratified, systematic
from compsmc.filter.results import History, Report, Result, State
from compsmc.filter.running import run, start, update
from compsmc.filter.samplers import binomial, euler_multinomial, gamma, poisson
from compsmc.filter.simulation import simulate
from compsmc.filter.smoothing import Smoothed, backward_sample, fixed_lag, genealogy
from compsmc.filter.variance import log_likelihood_error

__all__ = [
    "Discounted",
    "GradientEstimator",
    "History",
    "Model",
    "ModelWarning",
    "Moment",
    "OptimalTransport",
    "Prediction",
    "Quantiles",
    "Report",
    "Result",
    "Smoothed",
    "SoftResampling",
    "State",
    "as_arrays",
    "backward_sample",
    "binomial",
    "binomial_log_density",
    "euler_model",
    "euler_multinomial",
    "euler_multinomial_log_density",
    "fixed_lag",
    "forecast",
    "gamma",
    "gaussian_log_density",
    "genealogy",
    "gumbel_softmax",
    "jit",
    "log_likelihood_error",
    "multinomial",
    "negative_binomial_log_density",
    "poisson",
    "poisson_log_density",
    "predict",
    "residual",
    "run",
    "simulate",
    "start",
    "stratified",
    "systematic",
    "time_grid",
    "update",
]
