"""scikit-learn estimators whose fits are certified."""

from svm_cvx.estimator.svc import SVC
from svm_cvx.estimator.svr import SVR
from svm_cvx.estimator.tuned import SVCCV, SVRCV

__all__ = ["SVC", "SVCCV", "SVR", "SVRCV"]
