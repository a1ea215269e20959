"""The notices that an experiment omits."""

from dinoherd.evaluation.progress import EvaluationProgress
from dinoherd.experiments.runner.distributed import EVALUATION_NOTICE_PREFIX


def test_evaluation_progress_has_the_omitted_prefix():
    assert EvaluationProgress(1, 30, 100, 1000).format_notice().startswith(EVALUATION_NOTICE_PREFIX)
