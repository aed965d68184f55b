"""Telling a class's role from its name."""

import pytest

from fewslide.study.class_roles import default_expert_classes, tumour_and_stroma


@pytest.mark.parametrize(
    ("classes", "tumour", "ratio"),
    [
        (["Tumor stroma", "Carcinoma"], "Carcinoma", (1, 0)),
        (["Non-tumor", "Tumour necrosis", "Invasive cancer", "Stroma"], "Invasive cancer", (2, 3)),
        (["Stroma", "Tumor stroma", "Tumor", "Tumor: Positive"], "Tumor", (2, 1)),
        (["Stroma", "Carcinoma", "Sarcoma"], "Sarcoma", None),
        (["Background", "Cortex"], "Cortex", None),
    ],
)
def test_the_tumour_class_is_told_by_its_name(classes, tumour, ratio):
    assert classes[default_expert_classes(classes, None)[0]] == tumour and tumour_and_stroma(classes) == ratio
