"""A differentiable particle filter for any state-space model. See docs/filter.md."""

from compsmc.filter.distributions import gaussian_log_density, gumbel_softmax
from compsmc.filter.gradients import OptimalTransport, SoftResampling
from compsmc.filter.model import Model
from compsmc.filter.resampling import multinomial, residual, stratified, systematic
from compsmc.filter.results import History, Report, Result, State
from compsmc.filter.running import run, start, update
from compsmc.filter.simulation import simulate
from compsmc.filter.smoothing import Smoothed, backward_sample, fixed_lag, genealogy

__all__ = [
    "History",
    "Model",
    "OptimalTransport",
    "Report",
    "Result",
    "Smoothed",
    "SoftResampling",
    "State",
    "backward_sample",
    "fixed_lag",
    "gaussian_log_density",
    "genealogy",
    "gumbel_softmax",
    "multinomial",
    "residual",
    "run",
    "simulate",
    "start",
    "stratified",
    "systematic",
    "update",
]
