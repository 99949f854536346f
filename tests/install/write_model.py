"""Write the ONNX model that the installed packages run, since they do not depend on onnx."""

import sys

import numpy as np
import onnx

model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["" : 17]>
    model (float[2, 8, height, width] images) => (float[2, 10] scores) {
        convolved = Conv (images, weight)
        positive = Relu (convolved)
        pooled = GlobalAveragePool (positive)
        features = Flatten (pooled)
        scores = MatMul (features, classes)
    }
""")
random = np.random.default_rng(0)
for name, shape in {"weight": (16, 8, 3, 3), "classes": (16, 10)}.items():
    values = random.standard_normal(shape, dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
onnx.save(model, sys.argv[1])
