"""The evaluator for each task and kind of data."""

from flowrun.evaluation.adaptation import AdaptationEvaluator
from flowrun.evaluation.base import Evaluator
from flowrun.evaluation.images import ImageEvaluator
from flowrun.evaluation.translation import TranslationEvaluator
from flowrun.evaluation.vectors import VectorEvaluator

EVALUATORS: dict[tuple[str, str], Evaluator] = {
    ("generate", "vector"): VectorEvaluator(),
    ("generate", "image"): ImageEvaluator(),
    ("translate", "image"): TranslationEvaluator(),
    ("adapt", "vector"): AdaptationEvaluator(),
}
