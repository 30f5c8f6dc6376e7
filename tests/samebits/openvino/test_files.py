"""IR files that are damaged, hostile or unusual. None needs OpenVINO."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import samebits
from layouts import ArgumentError, ArgumentTypeError
from samebits.cli.commands import main
from samebits.frontends.openvino import document
from samebits.loading import read_graph

TINY = Path(__file__).parents[2] / "data" / "openvino" / "tiny_int8.xml"
XML, BIN = TINY.read_text(), TINY.with_suffix(".bin").read_bytes()
X = np.random.default_rng(0).standard_normal((1, 3, 8, 8), np.float32)

LAUGHS = '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))


def written(folder, xml=XML, weights=BIN, encoding="utf-8"):
    (folder / "m.xml").write_text(xml, encoding)
    (folder / "m.bin").write_bytes(weights)
    return folder / "m.xml"


def edited(pattern, replacement):
    text, count = re.subn(pattern, replacement, XML, count=1)
    assert count == 1
    return text


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (BIN[:-1], "cut short, or belongs to another model"),
        (b"", "has 0 bytes"),
        (BIN + bytes(4), "belongs to another model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=["cut", "empty", "longer", "pointer"],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, weights, message):
    with pytest.raises(ArgumentError, match=message):
        samebits.load(written(tmp_path, weights=weights), "cpu")


def test_weights_must_be_a_file_beside_the_model(tmp_path):
    (tmp_path / "model").mkdir()
    path = written(tmp_path / "model")
    moved = shutil.move(path.with_suffix(".bin"), tmp_path)
    with pytest.raises(ArgumentError, match=r"there is no file 'm\.bin'"):
        read_graph(path)
    path.with_suffix(".bin").symlink_to(moved)
    with pytest.raises(ArgumentError, match="a link that leaves the model's folder"):
        read_graph(path)


FAULTS = {
    "offset past the end": (' offset="0"', ' offset="99999999999999"', "lies from 99,999,999,999,999"),
    "negative offset": (' offset="0"', ' offset="-4"', "'-4' in its offset"),
    "shifted offset": (' offset="0"', ' offset="2"', "overlap"),
    "size": (' size="4"', ' size="8"', "has the size 8, but f32 .. takes 4 bytes"),
    "no size": (' size="4"', "", "has no size"),
    "vast shape": ('shape="" offset', f'shape="{1 << 40}, {1 << 40}" offset', "has the size 4"),
    "element type": ('element_type="i8"', 'element_type="nf4"', "element type nf4 is not supported: layer"),
    "entities": ("<net ", f"<!DOCTYPE net [{LAUGHS}]><net note='&e12;' ", "XML entities"),
    "external entity": ("<net ", "<!DOCTYPE net [<!ENTITY e SYSTEM 'm.bin'>]><net ", "XML entities"),
    "cut": ("(?s)<edges>.*", "<edges><edge fr", "cut short, or is not XML"),
    "encoding": (r"\?>", ' encoding="no-such"?>', "is not XML"),
    "other XML": ("(?s)<net.*", "<svg/>", "not an OpenVINO IR"),
    "IR version": ('version="11"', 'version="7"', "IR version '7', not 10 or 11"),
    "layer version": ('"Swish" version="opset4"', '"Swish" version="opset99"', "Swish of opset99 is not supported"),
    "attribute": ('levels="256"', 'levels="256" shade="1"', "the attribute shade is not supported"),
    "attribute's value": ('levels="256"', 'levels="many"', "levels cannot be 'many'"),
    "choice": ('auto_broadcast="numpy"', 'auto_broadcast="pdpd"', "auto_broadcast 'pdpd' is not one of"),
    "no attribute": ('levels="256"', "", "missing a required.*levels"),
    "input shape": (r'shape="\?,3', 'shape="x,3', "'x' in its shape is not a size"),
    "cycle": ('<edge from-layer="0" from-port="0"', '<edge from-layer="127" from-port="2"', "has a cycle"),
    "no edge": ("<edge [^>]*>", "", "nothing produces input 0 of layer"),
    "edge from nowhere": ('from-layer="0"', 'from-layer="999"', "nothing produces input 0 of layer"),
    "two edges": ("(<edge [^>]*>)", r"\1\1", "two edges lead to"),
    "stray edge": (
        "<edges>",
        '<edges><edge from-layer="0" from-port="0" to-layer="999" to-port="0"/>',
        "no such input",
    ),
    "id": ('<layer id="1"', '<layer id="0"', "two layers have the id '0'"),
    "no result": ('type="Result"', 'type="Assign"', "no Result layer"),
    "mean image": ("<edges>", "<pre-process/><edges>", "<pre-process>"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_the_xml_is_named(tmp_path, fault):
    pattern, replacement, message = FAULTS[fault]
    with pytest.raises(ArgumentError, match=message):
        read_graph(written(tmp_path, edited(pattern, replacement)))


def test_one_error_lists_all_that_is_not_supported(tmp_path):
    xml = XML.replace('type="Swish"', 'type="Swash"').replace('type="MVN"', 'type="Loop"')
    with pytest.raises(ArgumentError, match=r"Swash is not supported: (layer [^,]*,? ?){3}\n.*Loop is not supported"):
        read_graph(written(tmp_path, xml))


def test_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(document, "MAX_NODES", 100)
    with pytest.raises(ArgumentError, match="layers, past the limit of 100"):
        read_graph(TINY)
    with (tmp_path / "vast.xml").open("wb") as file:
        file.truncate(1 << 32)
    with pytest.raises(ArgumentError, match="past the limit of 64 MiB"):
        read_graph(tmp_path / "vast.xml")


def test_any_changed_attribute_gives_a_plan_or_a_clear_error(tmp_path):
    random, refused = np.random.default_rng(0), 0
    places = list(re.finditer(r'(?<==")[^"]*', XML[: XML.rindex("<rt_info>")]))
    for _ in range(80):
        place, value = random.choice(places), random.choice(["", "-1", "0", "3", "1, 0", str(1 << 70), "Const", "Add"])
        try:
            path = written(tmp_path, XML[: place.start()] + value + XML[place.end() :])
            samebits.load(path, "cpu", optimize=False).plan(X)
        except (ArgumentError, ArgumentTypeError):
            refused += 1
    assert 20 < refused < 80


def test_files_as_editors_and_other_tools_save_them(tmp_path):
    expected = samebits.load(TINY, "cpu").run(X)["y"]
    head, *layers, tail = re.split(r"(?s)(?=<layer |</layers>)", XML)
    for xml, encoding in (
        (XML.replace("\n", "\r\n"), "utf-8-sig"),
        (XML, "utf-16"),
        ("".join([head, *layers[::-1], tail]), "utf-8"),
        (re.sub(r'(<layer id="\d+" name=)"[^"]*"', r'\1"x"', XML), "utf-8"),
        (XML.replace('shape="?,3,?,?"', 'shape="1..4,3,-1,8.."'), "utf-8"),
    ):
        assert np.array_equal(
            samebits.load(written(tmp_path, xml, encoding=encoding), "cpu").run({"x": X})["y"], expected
        )


def test_names_stay_text(tmp_path, capsys):
    path = written(tmp_path, XML.replace("__module.stem", "../&#x9b;2J&#10;{0}"))
    assert main(["plan", str(path), "--shape", "1,3,8,8", "--backend", "cpu"]) == 0
    assert r"../\x9b2J\n{0}/aten::_convolution" in capsys.readouterr().out
    assert (
        main(["run", str(path), "--random", "--shape", "1,3,8,8", "--backend", "cpu", "--dump", str(tmp_path / "d")])
        == 0
    )
    assert {each.name for each in tmp_path.iterdir()} == {"d", "m.bin", "m.xml"}


def test_openvino_is_not_imported():
    code = "import sys, samebits.loading as it; it.read_graph(sys.argv[1]); sys.exit('openvino' in sys.modules)"
    subprocess.run([sys.executable, "-c", code, TINY], check=True, cwd=TINY.parents[3])


@pytest.mark.parametrize("size", [0, 1])
def test_an_empty_constant_may_take_a_byte(tmp_path, size):
    xml = f"""<net version="11"><layers>
    <layer id="0" name="empty" type="Const" version="opset1">
    <data element_type="i32" shape="0" offset="0" size="{size}"/><output><port id="0" precision="I32"/></output></layer>
    <layer id="1" name="y" type="Result" version="opset1"><input><port id="0"/></input></layer>
    </layers><edges><edge from-layer="0" from-port="0" to-layer="1" to-port="0"/></edges></net>"""
    y = samebits.load(written(tmp_path, xml, bytes(size)), "cpu").run({})["y"]
    assert (y.shape, y.dtype) == ((0,), np.int32)
