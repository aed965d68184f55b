import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import noise, write_study
from PIL import Image

from fewslide import InputError
from fewslide.loading.settings import setting_keys, settings_from
from fewslide.loading.study import load_study
from fewslide.study.validation import choose_validation

CLEAN = "slide,case,site,mpp,split\nin/a.png,007,Köln,0.5,train\nin/b.png,8,Köln,0.25,test\n"
SEGMENT = {"task": "segment", "slides": "s.csv", "mpp": 1, "classes": ["Background", "Tumor stroma", "Tumor"]}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    for seed, name in enumerate("ab"):
        Image.fromarray(noise((40, 40), seed)).save(tmp_path / f"in/{name}.png")
    return tmp_path


@pytest.mark.parametrize(
    "table",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("0.", "0,"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ")
        .replace("slide", "Slide")
        .replace("case", "Case ID")
        .replace("test", "TEST"),
        "Our cohort,,\n\n" + CLEAN.replace("\n", "\n,,,,\n"),
        "Slides\n" + CLEAN,
        CLEAN.replace("8,Köln", "8,KÖLN\u200b."),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("007", "007\0"),
        CLEAN.replace("ö", "o\u0308", 1),
    ],
)
def test_tables_as_people_save_them(folder, table):
    rows = load_study(write_study(folder, table)).rows
    assert [(r.name, r.case, r.site, r.slide.mpp, r.split) for r in rows] == [
        ("in/a.png", "007", "Köln", 0.5, "train"),
        ("in/b.png", "8", "Köln", 0.25, "test"),
    ]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLEAN.replace(",8,", ",007,"), "row 3: case 007 is in the test split"),
        (CLEAN.replace("007", "p1").replace(",8,", ",P1,"), "row 3: case p1"),
        (CLEAN.replace("split", "splits"), "Did you mean 'split'"),
        (CLEAN.replace("test", "val"), "must be train or test"),
        (CLEAN.replace("0.25", "352.8"), "no scanner produces"),
        (CLEAN.replace("0.25", "0,25"), "more cells than the header"),
        (CLEAN.replace("png", "svs"), "(?s)row 2: there is no file.*row 3: there is no file"),
        (CLEAN.replace("Köln", '"Köln', 1), "row 2 opens a quote"),
        (CLEAN.replace("in/a", "D:\\in\\a"), "path on a Windows computer"),
        (CLEAN.replace("a.png", "A"), "Did you mean 'a.png'"),
        (CLEAN.replace("007", "1.23457E+11"), "a spreadsheet has rounded"),
        ("slide,annotations,mpp\nin/a.png,in/{class}/a.png,1", "no file matches"),
        ("case,site\n1,2", "'slide' column"),
    ],
)
def test_doubtful_tables_are_refused(folder, table, message):
    with pytest.raises(InputError, match=message):
        load_study(write_study(folder, table))


def with_cases(folder, train, test, split="test"):
    table = CLEAN.replace("007", train).replace(",8,", f",{test},").replace("test", split)
    return load_study(write_study(folder, table))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *(("P01", other) for other in ("P 01", "p-01", "P_01", "P\u200b01", "P\u201301", "\uff3001", "'P01")),
        ("1", "1.0"),
        ("S21-14", "s 21/14"),
        ("TCGA-A7-A0D9", "tcga-a7-a0d9-01Z"),
    ],
)
def test_spellings_of_a_case_are_one_patient(folder, first, second):
    assert {row.case for row in with_cases(folder, first, second, "train").rows} == {first}
    with pytest.raises(InputError, match="Put all slides of a case on one side"):
        with_cases(folder, first, second)


@pytest.mark.parametrize(
    ("first", "second"),
    [("007", "7"), ("P1", "p 01"), ("21-04", "21-4"), ("21-14", "2114"), ("Mü1", "Mu1"), ("P1", "\u04201")],
)
def test_cases_that_may_be_one_patient_must_be_on_one_side(folder, first, second):
    assert f"{first} and {second} count as different" in with_cases(folder, first, second, "train").notes[0]
    with pytest.raises(InputError, match=f"case {second} is in the test split, and case {first} in"):
        with_cases(folder, first, second)


@pytest.mark.parametrize(("first", "second"), [("1-11", "11-1"), ("10", "1"), ("P1", "Q1"), ("1.5", "1")])
def test_other_cases_stay_apart(folder, first, second):
    study = with_cases(folder, first, second)
    assert [row.case for row in study.rows] == [first, second] and not study.notes


def test_slides_with_one_barcode_are_one_patient(folder):
    names = [f"TCGA-A7-A0D9-01Z-00-DX{number}.png" for number in (1, 2)]
    for old, new in zip("ab", names, strict=True):
        (folder / f"in/{old}.png").rename(folder / new)

    def load(first, second):
        return load_study(
            write_study(folder, f"slide,mpp,case,split\n{names[0]},1,{first}\n{names[1]},1,{second}")
        )

    assert [row.case for row in load(",", ",").rows] == ["TCGA-A7-A0D9"] * 2
    assert [row.case for row in load(",", "P1,").rows] == ["P1"] * 2
    with pytest.raises(InputError, match="both are named after the patient TCGA-A7-A0D9"):
        load("P1,train", "P2,test")


def test_one_slide_under_two_names_is_refused(folder):
    shutil.copy(folder / "in/a.png", folder / "in/b.png")
    with pytest.raises(InputError, match=r"same slide as in/a\.png"):
        load_study(write_study(folder, CLEAN))


def test_overrides_beat_the_file_and_the_file_beats_the_preset(folder):
    path = write_study(folder, CLEAN, extra='preset = "paper"\n[training]\nepochs = 3\nbatch = 2')
    training = load_study(path, {"training.batch": 5}).settings.training
    assert (training.tile, training.epochs, training.batch) == (512, 3, 5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fill_clas": "Tumor"}, "Did you mean 'fill_class'"),
        ({"MPP": 3}, "Did you mean 'mpp'"),
        ({"trainig": {"steps": 3}}, "Did you mean 'training'"),
        ({"aliases": {"fill_class": "Tumor"}}, r"'fill_class' stands under \[aliases\]"),
        ({"k": 3}, "Did you mean 'swarm.k'"),
        ({"swarm": {"k": 0}}, "swarm.k = 0"),
        ({"method": "gan"}, "no method 'gan' to segment"),
        ({"expert_classes": ["Fat"]}, "'Fat' is not one of the classes"),
    ],
)
def test_bad_settings_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        settings_from(SEGMENT | changes)


def test_class_names_match_however_they_are_typed():
    settings = settings_from(SEGMENT | {"classes": ["CD8+", "CD8-", "CD8", "Tumör stroma"]})
    assert [settings.class_index(name) for name in ("cd8 +", "cd8-", "CD 8", "tumo\u0308r-Stroma")] == [
        0,
        1,
        2,
        3,
    ]


def test_expert_classes_default_to_the_tumour_classes():
    assert settings_from(SEGMENT).expert_indices == [2, 1]


@pytest.mark.parametrize("seed", range(5))
def test_validation_leaves_every_class_in_training(seed):
    counts = {str(case): np.array([9, case == 0]) for case in range(10)}
    chosen = choose_validation(counts, 0.2, seed)
    assert len(chosen) == 2 and "0" not in chosen
    assert choose_validation({"only": np.ones(2)}, 0.2, seed) == []


def test_the_docs_list_every_setting():
    docs = Path(__file__).parents[2] / "docs"
    text = "".join((docs / page).read_text() for page in ("settings.md", "formats.md"))
    assert set(setting_keys()) <= set(re.findall(r"`([\w.]+)`", text))
