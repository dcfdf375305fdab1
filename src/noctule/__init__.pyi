from .api.check import check as check
from .api.compare import compare as compare
from .api.demo import demo as demo
from .api.embed import embed as embed
from .api.evaluate import evaluate as evaluate
from .api.export import export as export
from .api.predict import predict as predict
from .api.report import report as report
from .api.review import review as review
from .api.score import score as score
from .api.train import train as train
from .estimators.classifiers import ELMClassifier as ELMClassifier
from .estimators.classifiers import KernelELMClassifier as KernelELMClassifier
from .estimators.classifiers import SwarmELMClassifier as SwarmELMClassifier
from .estimators.classifiers import TunedKernelELMClassifier as TunedKernelELMClassifier
from .estimators.regressors import ELMRegressor as ELMRegressor
from .estimators.regressors import KernelELMRegressor as KernelELMRegressor
from .estimators.selector import SwarmFeatureSelector as SwarmFeatureSelector
from .foundation.errors import InputError as InputError
from .runs.model import Model as Model
from .runs.model import load as load
from .scans.reading import read_scan as read_scan
from .scans.scan import Scan as Scan
from .search.loop import minimize as minimize

__version__: str
