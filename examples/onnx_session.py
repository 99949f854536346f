"""Write a small ONNX model to the given path, and run it with and without Ranvier."""

import sys

import numpy as np
import onnx
import onnxruntime as ort

import ranvier as rv

path = sys.argv[1]
random = np.random.default_rng(0)

model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["" : 17]>
    example (float[batch, 3, 32, 32] images) => (float[batch, 16, 16, 16] features) {
        convolved = Conv <pads = [1, 1, 1, 1]> (images, weight)
        positive = Relu (convolved)
        features = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (positive)
    }
""")
weight = random.standard_normal((16, 3, 3, 3), dtype=np.float32)
model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "weight"))
onnx.save(model, path)

inputs = {"images": random.standard_normal((2, 3, 32, 32), dtype=np.float32)}
(features,) = rv.onnx.session(path).run(None, inputs)
(expected,) = ort.InferenceSession(path).run(None, inputs)
np.testing.assert_allclose(features, expected, atol=1e-4)
print(rv.onnx.explain(path, inputs))
