"""An output never replaces an input or a read-only file, and is refused before the work."""

import shutil

import pytest
from shared import MEDICAL, MODELS, ROOT

import toc_opt
from toc_opt.core.world import World

REWARD = "state,action,reward\ns,a,1\n"
PROBLEM = """format = 1
discount = 0.9
start = {columns = ["state", "probability"], rows = [["s", 1]]}
human = {columns = ["state", "advice", "probability"], rows = [["s", "a", 1]]}
transition.columns = ["state", "action", "next_state", "probability"]
transition.rows = [["s", "a", "s", 1]]
reward.file = "%s"
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Work in an empty folder, where starting any work fails the test."""
    monkeypatch.chdir(tmp_path)
    for name in ("solve", "frontier", "compare", "plan", "elicit"):
        monkeypatch.setattr(toc_opt, name, lambda *_, **__: pytest.fail("the work began"))
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("r.csv", "solve p.toml --out r.csv"),
        ("r.csv", "solve p.toml --out sub/../r.csv"),
        ("r.csv", "solve p.toml --out link.csv"),
        ("r.csv", "frontier p.toml --out r.csv"),
        ("r.csv", "compare p.toml --out r.csv"),
        ("r.csv", "simulate p.toml --log r.csv"),
        ("r.json", "plan p.toml --out r.json"),
        ("r.html", "report p.toml r.html"),
        ("m.lp.names.csv", "export p.toml m.lp"),
        ("m.col", "export p.toml m.nl"),
        ("r.csv", "solve p.toml --options preset.json --out preset.json"),
        ("r.csv", "simulate p.toml policy.csv --log policy.csv"),
        ("r.csv", "estimate log.toml --discount 0.9 --out log.toml"),
        ("r.csv", "elicit taste.json --out taste.json"),
    ],
)
def test_an_input_is_never_replaced(run, folder, table, words):
    (folder / "p.toml").write_text(PROBLEM % table)
    (folder / table).write_text(REWARD)
    (folder / "sub").mkdir()
    (folder / "link.csv").symlink_to(table)
    (folder / "preset.json").write_text("[highs]\n")
    (folder / "log.toml").write_text("state,advice,action,reward,next_state\ns,a,a,1,s\n")
    shutil.copyfile(ROOT / "tests" / "stored" / "horizon-policy.csv", folder / "policy.csv")
    shutil.copyfile(MODELS / "two-preferences.toml", folder / "taste.json")
    before = contents(folder)
    assert "would replace the input" in run(*words.split(), status=2)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("kept", "words"),
    [
        ("p.json", ["solve", MEDICAL, "--out", "p.json"]),
        ("f.png", ["frontier", MEDICAL, "--plot", "f.png"]),
        ("m.mps.names.csv", ["export", MEDICAL, "m.mps"]),
        ("figure-3c.png", ["reproduce", "--out", "."]),
    ],
)
def test_a_read_only_file_or_folder_is_refused(run, folder, kept, words):
    (folder / kept).write_text("old")
    for path, locked in ((folder / kept, 0o444), (folder, 0o555)):
        mode = path.stat().st_mode
        path.chmod(locked)
        try:
            assert "is read-only" in run(*words, status=2)
        finally:
            path.chmod(mode)
        assert contents(folder) == {folder / kept: b"old"}


def test_python_may_save_over_what_it_loaded_unless_that_is_read_only(folder):
    shutil.copyfile(MEDICAL, path := folder / "m.toml")
    toc_opt.save(toc_opt.load(path, budget=0.25), path)
    assert toc_opt.load(path).rules.budget == 0.25
    path.chmod(0o444)
    with pytest.raises(toc_opt.InputError, match="read-only"):
        toc_opt.save(toc_opt.load(MEDICAL), path)


def test_an_oversized_log_is_refused_before_it_is_simulated(run, monkeypatch):
    words = ["--episodes", 10_000_000, "--log", "log.csv"]
    start = World.start

    def few(world, episodes, random):
        assert episodes < 1000
        return start(world, episodes, random)

    monkeypatch.setattr(World, "start", few)
    assert "50,000,000 rows" in run("simulate", MEDICAL, *words, status=2)
    ending = toc_opt.from_frames(
        discount=1,
        terminal=["end"],
        start={"state": ["s"], "probability": [1]},
        human={"state": ["s"], "advice": ["a"], "probability": [1]},
        reward={"state": ["s"], "action": ["a"], "reward": [1]},
        transition={
            "state": ["s", "s"],
            "action": ["a", "a"],
            "next_state": ["s", "end"],
            "probability": [0.9, 0.1],
        },
    )
    policy = toc_opt.Policy(("s",), ("a",), ("a",), [0], [[1]], [[[1]]])
    with pytest.raises(toc_opt.InputError, match="50,000,000 rows"):
        toc_opt.simulate(ending, policy, 10_000_000, log=True)
    assert len(toc_opt.simulate(ending, policy, 900, log=True).log) < 20_000
