import numpy as np
import pytest

import ranvier as rv


@pytest.fixture
def check_export():
    """Check that Ranvier runs all of a model, and gives what its framework gave."""

    def check(path, x, expected):
        explanation = rv.onnx.explain(path)
        assert not explanation.left, str(explanation)
        assert len(explanation.partitions) == 1
        session = rv.onnx.session(path)
        (actual,) = session.run(None, {session.get_inputs()[0].name: x})
        scale = np.abs(expected).max()
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * scale)
        # A model whose signal had faded would give the same for every image.
        assert np.abs(expected[0] - expected[1]).max() > 1e-2 * scale

    return check
