"""The scikit-learn estimators."""

from ranksplit.estimator.imputer import RobustPCAImputer
from ranksplit.estimator.robust_pca import RobustPCA

__all__ = ["RobustPCA", "RobustPCAImputer"]
