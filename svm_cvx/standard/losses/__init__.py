"""The losses, which give the cost of a term's slack. Solvers and checker use the exponent p only through these."""

from svm_cvx.standard.losses.base import Loss
from svm_cvx.standard.losses.hinge import Hard, Hinge
from svm_cvx.standard.losses.mixed import Mixed, mixed_loss
from svm_cvx.standard.losses.power import Power, Squared, power_loss

__all__ = ["Hard", "Hinge", "Loss", "Mixed", "Power", "Squared", "mixed_loss", "power_loss"]
