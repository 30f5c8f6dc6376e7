"""ONNX files as exporters and caches really leave them, and those that must be refused."""

import os

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import TensorProto
from onnx.helper import make_attribute_ref, make_function, make_graph, make_node, make_opsetid, make_tensor_value_info

import samebits
from layouts import ArgumentError, ArgumentTypeError
from samebits import onnx_backend
from samebits.frontends.limits import MAX_EXTERNAL_BYTES, MAX_FILE_BYTES, MAX_NESTING, MAX_NODES
from samebits.frontends.onnx import read_onnx
from samebits.frontends.onnx.node_order import in_order
from tests.graph_helpers import launched, normal, onnx_model

X = np.float32([-1, 2])


def parsed(body, inputs="float[2] x", initializers="", opset=20, functions=""):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]>'
    return onnx.parser.parse_model(f"{header} net ({inputs}) => (float[?] y) {initializers} {{ {body} }} {functions}")


def test_nodes_out_of_order_are_sorted(ops):
    model = parsed("y = Sub(b, a)  b = Mul(a, a)  a = Neg(x)")
    before = model.SerializeToString()
    assert samebits.load(model, ops).run(X)["y"].tolist() == [0, 6]
    assert model.SerializeToString() == before


def test_the_casts_that_onnxruntime_appends_for_f16_are_sorted():
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = convert_float_to_float16(parsed("a = Neg(x)  y = Relu(a)"), keep_io_types=True)
    assert [node.op_type for node in model.graph.node] == ["Neg", "Relu", "Cast", "Cast"]
    assert samebits.load(model, "cpu").run(X)["y"].tolist() == [1, 0]


def test_a_function_body_is_sorted_and_a_cast_to_bool_is_seen_out_of_order():
    function = '<domain: "own", opset_import: ["": 20]> F (a) => (b) { b = Relu(t)  t = Neg(a) }'
    body = "y = Cast<to = 1>(c)  c = CastLike(u, flag)  flag = Less(x, x)  u = own.F(t)  t = Add(x, x)"
    assert samebits.load(parsed(body, functions=function), "cpu").run(X)["y"].tolist() == [1, 0]


def test_sorting_keeps_an_order_that_works_and_looks_at_each_input_once():
    looks = []

    class Counted:
        attribute = ()

        def __init__(self, number):
            self.output, self._inputs = [str(number)], [str(number - 1), str(number // 2 - 1)]

        @property
        def input(self):
            return (looks.append(name) or name for name in self._inputs)

    chain = [Counted(number) for number in range(5000)]
    assert in_order(chain[::-1], ["-1"], "") == chain
    assert len(looks) == 2 * len(chain)
    model = parsed("c = Neg(x)  a = Relu(c)  b = Abs(x)  y = Add(b, a)")
    assert [node.name for node in read_onnx(model).nodes] == [*"caby"]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (parsed("a = Add(x, b)  b = Neg(a)  y = Neg(b)"), "has a cycle: node 'a'"),
        (parsed("y = Add(x, y)"), "has a cycle: node 'y'"),
        (parsed("y = Neg(z)"), "nothing produces its input 'z'"),
        (parsed("[p] y = Neg(x)  [q] y = Relu(x)"), "the tensor 'y' twice, by node 'p' and by node 'q'"),
        (parsed("y, y = Split<num_outputs = 2>(x)"), "the tensor 'y' twice"),
        (parsed("x = Neg(x)  y = Relu(x)"), "the tensor 'x' twice, as an input or initializer"),
        (parsed("w = Neg(x)  y = Relu(w)", initializers="<float w = {1}>"), "the tensor 'w' twice"),
        (parsed("y = Add(x, w)", initializers="<float w = {1}, float w = {2}>"), "two initializers named 'w'"),
        (parsed("y = Neg(x)", "float[2] x, float[3] x"), "two inputs named 'x'"),
        (parsed("y = Neg(x)", opset=99), "has opset 99; export it with opset 29 or earlier"),
        (parsed("y = Neg(x)", opset=0), "has opset 0"),
        (parsed("y = own.F(x)", functions='<domain: "own", opset_import: ["": 99]> F (a) => (b) { b = Neg(a) }'), "99"),
        (
            onnx.parser.parse_model('<opset_import: ["own": 1]> n (float[2] x) => (float[2] y) { y = Softmax(x) }'),
            "names no opset",
        ),
    ],
)
def test_a_model_without_one_meaning_is_refused(model, message):
    with pytest.raises(ArgumentError, match=message):
        samebits.load(model, "cpu")


def test_an_input_with_an_initializer_may_be_fed(ops):
    body, defaults = "n = Neg(v)  s = Mul(n, w)  y = Add(x, s)", "<float[2] v = {1, 2}, float[2] w = {10, 20}>"
    proto = parsed(body, "float[2] v, float[2] x, float[2] w", defaults)
    model, other = samebits.load(proto, ops), np.float32([3, 4])
    feeds = [{}, {"v": other}, {"w": other}, {"w": other, "v": other}, {}]
    results = [model.run({"x": X, **fed})["y"].tolist() for fed in feeds]
    assert results == [[-11, -38], [-31, -78], [-4, -6], [-10, -14], [-11, -38]]
    assert list(model.inputs) == ["x"]
    assert model.plan(X) == samebits.load(parsed(body, initializers=defaults), ops).plan(X)
    assert len(launched(model.plan(X))) == 1
    assert onnx_backend.prepare(proto).run([X])[0].tolist() == [-11, -38]
    assert onnx_backend.prepare(proto).run([other, X, other])[0].tolist() == [-10, -14]
    with pytest.raises(ArgumentTypeError, match="input 'w'"):
        model.run({"x": X, "w": np.int32([1, 2])})
    with pytest.raises(ArgumentError, match=r"^input 'x' is missing\. "):
        model.run({"w": other})


def test_a_fed_input_may_decide_a_shape(ops):
    model = samebits.load(parsed("y, i = TopK(x, k)", "float[2] x, int64[1] k", "<int64[1] k = {1}>"), ops)
    feeds = [{}, {"k": np.int64([2])}, {}, {"k": np.int64([1])}]
    assert [model.run({"x": X, **fed})["y"].tolist() for fed in feeds] == [[2], [2, -1], [2], [2]]


def test_fed_weights_give_the_bits_of_constant_ones(ops):
    x, weights, nodes = normal(1, 2, 5, 5), normal(3, 2, 3, 3, seed=1), [make_node("Conv", ["x", "w"], ["y"])]
    model = samebits.load(onnx_model(nodes, {"x": x, "w": weights}, {"w": weights}), ops)
    for fed in (-weights, weights * 3):
        expected = samebits.load(onnx_model(nodes, {"x": x}, {"w": fed}), "cpu").run(x)["y"]
        assert model.run({"x": x, "w": fed})["y"].tobytes() == expected.tobytes()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torch_can_keep_its_weights_as_inputs(tmp_path):
    import torch

    torch.manual_seed(0)
    layer, x = torch.nn.Conv2d(2, 3, 1), normal(1, 2, 4, 4)
    for keep in (False, True):
        options = {"dynamo": False, "keep_initializers_as_inputs": keep, "input_names": ["x"], "output_names": ["y"]}
        torch.onnx.export(layer, (torch.from_numpy(x),), tmp_path / f"{keep}.onnx", **options)
    plain, kept = (samebits.load(tmp_path / f"{keep}.onnx", "cpu") for keep in (False, True))
    assert (kept.run(x)["y"].tobytes(), kept.plan()) == (plain.run(x)["y"].tobytes(), plain.plan())
    unbiased = torch.conv2d(torch.from_numpy(x), layer.weight).detach()
    np.testing.assert_allclose(kept.run({"x": x, "bias": np.zeros(3, "f4")})["y"], unbiased, atol=1e-6)


def saved_with_external_data(folder, **entries):
    """y = x + [10, 20], in m.onnx and m.data."""
    folder.mkdir(parents=True, exist_ok=True)
    model = onnx_model([make_node("Add", ["x", "w"], ["y"])], {"x": X}, {"w": np.float32([10, 20])})
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    for entry in model.graph.initializer[0].external_data:
        entry.value = str(entries.get(entry.key, entry.value))
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


def move_behind_a_link(path, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    path.rename(target)
    path.symlink_to(os.path.relpath(target, path.parent))


@pytest.mark.parametrize("in_the_shared_store", [(), ("data",), ("data", "onnx")])
def test_external_data_loads_from_the_hugging_face_cache(tmp_path, in_the_shared_store):
    repository = tmp_path / "hub" / "models--a--b"
    path = saved_with_external_data(repository / "snapshots" / "0123" / "onnx")
    for kind in ("onnx", "data"):
        move_behind_a_link(path.with_suffix(f".{kind}"), repository / "blobs" / kind)
        if kind in in_the_shared_store:
            move_behind_a_link(repository / "blobs" / kind, tmp_path / "hub" / "blobs" / kind[:2] / kind)
    assert samebits.load(path, "cpu").run(X)["y"].tolist() == [9, 22]


def test_external_data_loads_through_other_links(tmp_path):
    path = saved_with_external_data(tmp_path / "model")
    os.link(path.with_suffix(".data"), tmp_path / "hard")
    (tmp_path / "folder").symlink_to(path.parent)
    assert samebits.load(tmp_path / "folder" / "m.onnx", "cpu").run(X)["y"].tolist() == [9, 22]
    for kind in ("onnx", "data"):
        move_behind_a_link(path.with_suffix(f".{kind}"), tmp_path / "store" / kind)
    assert samebits.load(path, "cpu").run(X)["y"].tolist() == [9, 22]


@pytest.mark.parametrize("location", ["../private", "sub/../../private", "{}/private", "link", "folder/private"])
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    (tmp_path / "private").write_bytes(bytes(8))
    path = saved_with_external_data(tmp_path / "model", location=location.format(tmp_path))
    path.with_name("link").symlink_to("../private")
    path.with_name("folder").symlink_to("..")
    with pytest.raises(ArgumentError, match="leaves the model's folder"):
        samebits.load(path, "cpu")


@pytest.mark.parametrize("entries", [{"offset": -4}, {"offset": 4}, {"length": 9}, {"length": "x"}, {"location": "."}])
def test_external_data_that_is_not_there_is_refused(tmp_path, entries):
    with pytest.raises(ArgumentError, match="external data cannot be read"):
        samebits.load(saved_with_external_data(tmp_path, **entries), "cpu")


def test_sizes_past_the_limits_are_refused_before_anything_is_read(tmp_path):
    path = saved_with_external_data(tmp_path, length=1 << 30)
    os.truncate(path.with_suffix(".data"), 1 << 30)  # a hole, which takes no space
    model = onnx.load(path, load_external_data=False)
    for number in range(MAX_EXTERNAL_BYTES >> 30):
        model.graph.initializer.append(model.graph.initializer[0])
        model.graph.initializer[-1].name = f"w{number}"
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ArgumentError, match="past the limit of 128 GiB"):
        samebits.load(path, "cpu")
    os.truncate(path, MAX_FILE_BYTES + 1)
    with pytest.raises(ArgumentError, match="past the limit of 2 GiB"):
        samebits.load(path, "cpu")
    model.graph.MergeFromString(onnx.GraphProto(node=[{}]).SerializeToString() * MAX_NODES)
    with pytest.raises(ArgumentError, match="1,000,001 nodes, past the limit of 1,000,000"):
        samebits.load(model, "cpu")


def nested(depth, calls, **attributes):
    """Each function calls the one before it `calls` times, and passes its attributes on. The first negates."""
    model, opsets = parsed("y = Neg(x)"), [make_opsetid("", 20), make_opsetid("own", 1)]
    for level in range(depth):
        op, domain, count = (f"F{level - 1}", "own", calls) if level else ("Neg", "", 1)
        nodes = [make_node(op, [f"t{n}"], [f"t{n + 1}"], domain=domain) for n in range(count)]
        for node in nodes:
            node.attribute.extend(make_attribute_ref(name, onnx.AttributeProto.STRING) for name in attributes)
            for attribute in node.attribute:
                attribute.ref_attr_name = attribute.name
        model.functions.append(make_function("own", f"F{level}", ["t0"], [f"t{count}"], nodes, opsets, [*attributes]))
    model.graph.node[0].CopyFrom(make_node(f"F{depth - 1}", ["x"], ["y"], domain="own", **attributes))
    return model


def test_local_functions_have_limits():
    assert samebits.load(nested(MAX_NESTING, 1), "cpu").run(X)["y"].tolist() == [1, -2]
    assert len(read_onnx(nested(9, 2)).nodes) == 256
    for depth in (MAX_NESTING + 1, 3000):
        with pytest.raises(ArgumentError, match="nest past the limit of 64"):
            read_onnx(nested(depth, 1))
    with pytest.raises(ArgumentError, match="expand past the limit of 1,000,000 nodes"):
        read_onnx(nested(60, 2))
    with pytest.raises(ArgumentError, match="expand past the limit of 2 GiB"):
        read_onnx(nested(16, 2, text=bytes(1 << 20)))


def test_calls_inside_branches_count_toward_the_limits():
    model = nested(60, 2)
    branch = make_graph(model.graph.node, "branch", [], [make_tensor_value_info("y", TensorProto.FLOAT, None)])
    model.graph.node[0].CopyFrom(make_node("If", ["x"], ["y"], then_branch=branch, else_branch=branch))
    with pytest.raises(ArgumentError, match="expand past the limit"):
        read_onnx(model)


def test_a_git_lfs_pointer_is_named(tmp_path):
    (tmp_path / "m.onnx").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n")
    with pytest.raises(ArgumentError, match="git lfs pull"):
        samebits.load(tmp_path / "m.onnx", "cpu")
