"""A pytest plugin under which scikit-learn's own tests get our estimators."""

from sklearn import svm

from svm_cvx import estimator

for name in set(svm.__all__) & set(estimator.__all__):
    setattr(svm, name, getattr(estimator, name))
