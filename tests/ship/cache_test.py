import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import qfuse
from qfuse.api import cache, compiler
from qfuse.api.loading import ModelFile, import_options
from qfuse.backends.cpu.runtime.machine import jit_machine
from tests.support.small_models import DIGITS, RUNNING_SUM, scaling

X = np.int32([1, 2, 3, 4])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("QFUSE_CACHE", str(tmp_path))
    return tmp_path / "code"


@pytest.fixture
def builds(monkeypatch):
    """Grows with each compilation that the cache did not spare."""
    seen, build = [], compiler.build
    monkeypatch.setattr(compiler, "build", lambda *arguments: seen.append(1) or build(*arguments))
    return seen


def test_a_hit_is_the_same_model(builds):
    first, second = qfuse.compile(DIGITS), qfuse.compile(DIGITS.read_bytes())
    images = np.random.default_rng(0).integers(-128, 128, (5, 8, 8, 1), np.int8)
    assert len(builds) == 1
    assert (first.inputs, first.outputs, first.arena_bytes) == (second.inputs, second.outputs, second.arena_bytes)
    np.testing.assert_array_equal(second(images), qfuse.interpret(DIGITS)(images))


def test_a_hit_in_a_new_process_imports_no_frontend_or_pass():
    qfuse.compile(DIGITS)
    script = "import sys, qfuse; qfuse.compile(sys.argv[1]); print(*sys.modules)"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    modules = subprocess.check_output([sys.executable, "-c", script, DIGITS], env=environment, text=True).split()
    assert "qfuse.api.cache" in modules
    assert not [name for name in modules if name.endswith((".pipeline", ".passes_gen", ".importer", ".program"))]


def test_each_setting_has_its_own_entry(builds, monkeypatch):
    settings = [{}, {"threads": 2}, {"optimize": "memory"}, {"target_cpu": "cortex-m4"}, {"entry": "main"}]
    for keywords in settings * 2:
        qfuse.compile(scaling(2), **keywords)
    assert len(builds) == len(settings)
    monkeypatch.setattr(cache, "_source_digest", lambda: "edited")
    qfuse.compile(scaling(2))
    assert len(builds) == len(settings) + 1


def test_files_are_known_by_their_contents(tmp_path):
    path, keys = tmp_path / "file", set()
    for factor in (2, 3):
        path.write_bytes(scaling(factor))
        os.utime(path, (0, 0))
        np.testing.assert_array_equal(qfuse.compile(path)(X), X * factor)
        keys.add(cache.key_of(ModelFile(b"graph", "graph"), import_options(config=path), jit_machine()))
    assert len(keys - {None}) == 2


def test_external_data_does_not_go_stale(tmp_path, builds):
    onnx = pytest.importorskip("onnx")
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.INT32, [4]) for name in "xy")
    node = onnx.helper.make_node("Add", ["x", "w"], ["y"])
    model = onnx.helper.make_model(
        onnx.helper.make_graph([node], "g", [x], [y], [onnx.numpy_helper.from_array(X, "w")])
    )
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    for factor in (1, 5, 1, 5):
        (X * factor).tofile(tmp_path / "weights")
        np.testing.assert_array_equal(qfuse.compile(tmp_path / "m.onnx")(X), X + X * factor)
    assert len(builds) == 2


def test_any_damage_is_noticed_or_harmless(folder):
    qfuse.compile(scaling(2))
    (path,) = folder.iterdir()
    whole, entry = path.read_bytes(), cache.load(path.stem)
    assert entry
    for place in range(0, len(whole), 7):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :]):
            path.write_bytes(damaged)
            assert cache.load(path.stem) in (None, entry)


def test_an_entry_under_another_key_is_replaced(folder, builds):
    qfuse.compile(scaling(2)), qfuse.compile(scaling(3))
    first, second = folder.iterdir()
    first.write_bytes(second.read_bytes())
    for factor in (2, 3, 2, 3):
        np.testing.assert_array_equal(qfuse.compile(scaling(factor))(X), X * factor)
    assert len(builds) == 3


def test_it_is_private_and_shuns_a_folder_that_others_can_write(folder, builds):
    qfuse.compile(scaling(2))
    assert [path.stat().st_mode & 0o777 for path in (folder, *folder.iterdir())] == [0o700, 0o600]
    folder.chmod(0o777)
    qfuse.compile(scaling(2))
    assert len(builds) == 2


def test_it_can_be_missing_or_off(folder):
    qfuse.compile(scaling(2), cache=False)
    assert not folder.exists()
    folder.touch()
    np.testing.assert_array_equal(qfuse.compile(scaling(2))(X), X * 2)


def test_the_entry_that_was_used_longest_ago_goes_first(folder, builds, monkeypatch):
    for age, factor in ((1, 11), (2, 13)):
        qfuse.compile(scaling(factor))
        os.utime(max(folder.iterdir(), key=os.path.getmtime), (age, age))
    monkeypatch.setattr(cache, "MOST_BYTES", sum(map(os.path.getsize, folder.iterdir())) * 5 // 4)
    for factor in (11, 19, 11, 19):
        qfuse.compile(scaling(factor))
    assert (len(builds), len(list(folder.iterdir()))) == (3, 2)


@pytest.mark.parametrize("load", [qfuse.compile, qfuse.interpret])
def test_a_pickle_carries_the_model_and_its_state(load, tmp_path):
    path = tmp_path / "model"
    path.write_bytes(RUNNING_SUM)
    model = load(path)
    path.unlink()
    model(X)
    copy = pickle.loads(pickle.dumps(model))
    assert [copy(X).tolist(), copy(X).tolist(), model(X).tolist()] == np.outer([2, 3, 2], X).tolist()
    copy.reset()
    np.testing.assert_array_equal(copy(X), X)


def test_a_pickle_holds_no_code_and_needs_no_cache(folder, builds):
    data = pickle.dumps(qfuse.compile(scaling(2), cache=False))
    np.testing.assert_array_equal(pickle.loads(data)(X), X * 2)
    assert len(builds) == 2
    assert not folder.exists()
