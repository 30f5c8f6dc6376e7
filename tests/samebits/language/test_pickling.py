import pickle

from samebits import LanguageModel


def test_a_pickle_names_the_checkpoint_from_any_folder(llama, lm, monkeypatch):
    monkeypatch.chdir(llama.parent)
    pickled = pickle.dumps(LanguageModel(llama.name, "cpu"))
    monkeypatch.undo()
    assert len(pickled) < 2000
    assert pickle.loads(pickled).logits([1, 2, 3]).tobytes() == lm.logits([1, 2, 3]).tobytes()
