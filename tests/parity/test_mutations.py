"""Change one node of a plain export at a time. What moves an output is caught, and blamed on that node."""

import copy

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

import halfpixel
from tests.support import run

pytestmark = pytest.mark.slow
SHAPE = (1, 3, 32, 32)
MUTATIONS = 24
WEIGHT_CHANGE = {"fp32": 1.005, "fp16": 1.2}
OTHER_ACTIVATION = {"Relu": "Elu", "Sigmoid": "HardSigmoid", "Erf": "Tanh", "Softmax": "Sigmoid", "LeakyRelu": "Relu"}


def block(inputs, outputs, activation, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), activation())


class Detector(nn.Module):
    """A pyramid, with boxes of up to 640 beside scores of about 0.01."""

    def __init__(self):
        super().__init__()
        self.stem, self.down = block(3, 8, nn.SiLU, 2), block(8, 8, nn.SiLU, 2)
        self.inner, self.neck = block(8, 8, nn.SiLU), block(16, 8, nn.SiLU)
        self.boxes, self.classes = nn.Conv2d(8, 4, 1), nn.Conv2d(8, 10, 1)
        self.classes.bias.data -= 4.6

    def forward(self, x):
        fine = self.stem(x)
        coarse = self.down(fine)
        coarse = functional.interpolate(coarse + self.inner(coarse), scale_factor=2.0)
        y = self.neck(torch.cat([fine, coarse], 1))
        return torch.cat([self.boxes(y).sigmoid() * 640, self.classes(y).sigmoid()], 1).flatten(2)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.token = nn.Conv2d(3, 24, 8, 8), nn.Parameter(torch.randn(1, 1, 24))
        self.layers = nn.Sequential(*(nn.TransformerEncoderLayer(24, 2, 40, 0, "gelu", batch_first=True) for _ in "ab"))
        self.head = nn.Linear(24, 12)

    def forward(self, x):
        tokens = torch.cat([self.token, self.patches(x).flatten(2).transpose(1, 2)], 1)
        return self.head(self.layers(tokens)).transpose(1, 2)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList(block(inputs, 8, nn.ReLU) for inputs in (3, 8, 8))
        self.up = nn.ModuleList(block(16, 8, nn.LeakyReLU) for _ in range(2))
        self.head = nn.Conv2d(8, 5, 1)

    def forward(self, x):
        skips = [self.down[0](x)]
        for layer in self.down[1:]:
            skips.append(layer(functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for layer in self.up:
            x = layer(torch.cat([functional.interpolate(x, scale_factor=2.0, mode="bilinear"), skips.pop()], 1))
        return self.head(x)


class InHalf(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = copy.deepcopy(model).half()

    def forward(self, x):
        return self.model(x.half()).float()


def mutants(proto, factor):
    """Each graph that differs in one node, with that node's name."""
    weights = {weight.name: onnx.numpy_helper.to_array(weight) for weight in proto.graph.initializer}
    for position, original in enumerate(proto.graph.node):
        mutant = copy.deepcopy(proto)
        node = mutant.graph.node[position]
        weighted = [i for i, name in enumerate(node.input) if name in weights and weights[name].dtype.kind == "f"]
        if node.op_type in OTHER_ACTIVATION:
            node.op_type = OTHER_ACTIVATION[node.op_type]
            del node.attribute[:]
        elif node.op_type == "Concat" and node.attribute[0].i != 0:
            node.input.reverse()
        elif weighted and node.op_type != "Resize":
            weight = weights[node.input[weighted[0]]]
            node.input[weighted[0]] = "mutated"
            mutant.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(weight * factor), "mutated"))
        else:
            continue
        yield original.name, mutant


def by_channel(errors):
    return np.abs(errors).swapaxes(0, 1).reshape(errors.shape[1], -1).max(axis=1)


def outcomes(kind, precision, seed):
    """The mutated node and the report, for each change that moves a channel by 20 times its rounding."""
    torch.manual_seed(seed)
    model, x = kind().eval(), torch.randn(SHAPE)
    for norm in (module for module in model.modules() if isinstance(module, nn.BatchNorm2d | nn.LayerNorm)):
        norm.weight.data.uniform_(0.7, 2)
        norm.bias.data.normal_(0, 0.2)
    wanted = model(x).detach().numpy()
    traced = InHalf(model).eval() if precision == "fp16" else model
    proto = torch.onnx.export(traced, (x,), verbose=False).model_proto
    assert halfpixel.check(model, proto, seed=seed, target="onnxruntime").passed
    right = run(proto, x.numpy())
    rounding = np.maximum(by_channel(right - wanted), by_channel(np.spacing(wanted)))

    every = list(mutants(proto, WEIGHT_CHANGE[precision]))
    for position in np.random.default_rng(seed).permutation(len(every))[:MUTATIONS]:
        name, mutant = every[position]
        if np.any(by_channel(run(mutant, x.numpy()) - right) >= 20 * rounding):
            yield name, halfpixel.check(model, mutant, seed=seed, target="onnxruntime")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("kind", [Detector, Transformer, UNet])
def test_change_of_one_node_is_caught_and_blamed_on_it(kind, precision):
    found = list(outcomes(kind, precision, seed=0))
    assert len(found) >= 10
    assert [name for name, report in found if report.status != "failed"] == []
    assert np.mean([report.culprit == name for name, report in found]) >= 0.9


@pytest.mark.parametrize("kind", [Detector, Transformer, UNet])
def test_weight_that_is_off_by_15_percent_in_int8_is_caught_and_blamed(kind, tmp_path):
    torch.manual_seed(0)
    model, files = kind().eval(), [tmp_path / f"{number}.npy" for number in range(3)]
    for file in files:
        np.save(file, torch.randn(SHAPE).numpy())
    proto = halfpixel.to_onnx(model, shapes=SHAPE, precision="int8", calibration=files).model
    assert halfpixel.check(model, proto, files, target="onnxruntime").passed

    weights = [weight.name for weight in proto.graph.initializer]
    readers = {node.input[1]: node.name for node in proto.graph.node if node.op_type in ("Conv", "Gemm", "MatMul")}
    stored = [node for node in proto.graph.node if node.op_type == "DequantizeLinear" and node.input[0] in weights]
    assert len(stored) >= 6
    for node in stored:
        mutant = copy.deepcopy(proto)
        scale = mutant.graph.initializer[weights.index(node.input[1])]
        scale.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(scale) * 1.15, scale.name))
        report = halfpixel.check(model, mutant, files, target="onnxruntime")
        assert (report.status, report.culprit) == ("failed", readers[node.output[0]])
