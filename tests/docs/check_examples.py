"""Runs the examples of the extension points, and their results in ONNX Runtime: check_examples.py POLICY OPERATOR"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

MODEL = """<ir_version: 8, opset_import: ["": 17]>
g (float[2, 8, 64] x) => (float[2, 8, 64] y) {
  a = MatMul(x, w0)
  b = Einsum<equation = "abc,cd->abd">(a, w1)
  y = Einsum<equation = "abc,dc->abd">(b, w2)
}"""


def quantized(program: Path) -> onnx.GraphProto:
    """What the program makes of MODEL. It must be short, and its result close to the float one."""
    source = Path(__file__).parents[2] / "examples" / f"{program.name}.cpp"
    assert len(source.read_text().splitlines()) < 30, f"{source} is too long"
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model(MODEL)
    for index in range(3):
        model.graph.initializer.append(numpy_helper.from_array(random.standard_normal((64, 64), "f"), f"w{index}"))
    feeds = {"x": random.standard_normal((2, 8, 64), "f")}
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, "in.onnx"), Path(folder, "out.onnx")]
        onnx.save(model, paths[0])
        subprocess.run([program, *paths], check=True)
        expected, actual = (onnxruntime.InferenceSession(path).run(None, feeds)[0] for path in paths)
        assert np.linalg.norm(actual - expected) < 0.03 * np.linalg.norm(expected), f"{program.name} loses too much"
        return onnx.load(paths[1]).graph


def main() -> None:
    policy, operator = (quantized(Path(name).resolve()) for name in sys.argv[1:])
    scales = [numpy_helper.to_array(each) for each in policy.initializer if list(each.dims) == [64]]
    assert len(scales) == 1 and np.all(np.frexp(scales[0])[0] == 0.5), "the scales are no powers of two"
    op_types = [node.op_type for node in operator.node]
    assert op_types.count("MatMulInteger") == 2 and op_types.count("Einsum") == 1, op_types


if __name__ == "__main__":
    main()
