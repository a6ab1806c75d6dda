"""Learning theory: margin losses, Rademacher complexities, and bounds on the risk.

The risk of a classifier is its probability of error on a new row from the distribution of the training rows.
"""

from svm_cvx.theory.bounds import Bound, bounded_weight_bound, margin_bound, uniform_margin_bound
from svm_cvx.theory.complexity import empirical_rademacher, rademacher_bound
from svm_cvx.theory.compression import compression_bound
from svm_cvx.theory.counting import dimension_bound, holdout_bound
from svm_cvx.theory.margins import empirical_margin_loss, geometric_margin, margin_loss
from svm_cvx.theory.risk import risk_bound

__all__ = [
    "Bound",
    "bounded_weight_bound",
    "compression_bound",
    "dimension_bound",
    "empirical_margin_loss",
    "empirical_rademacher",
    "geometric_margin",
    "holdout_bound",
    "margin_bound",
    "margin_loss",
    "rademacher_bound",
    "risk_bound",
    "uniform_margin_bound",
]
