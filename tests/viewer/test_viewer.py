"""The viewer's calls and its server, without a browser."""

import http.client
import io
import socket
import subprocess
import sys
import time
import uuid
from urllib.parse import urlsplit

import numpy as np
import pytest
import shapely
from helpers import noise, pyramid, spoil
from made_predictions import areas, drawn, objects, stained, study_of, write_predictions
from PIL import Image

import fewslide
from fewslide.annotations.marks import Mark
from fewslide.viewer.tiles import Tile

WHOLE = Tile(0, 0, 0)


def started(study, **options):
    return fewslide.view(study, port=0, browser=False, **options)


def settled(viewer, slide, layer):
    while (state := viewer.status(slide, (0, 0, 1e4, 1e4), [layer])["layers"][layer])["busy"]:
        time.sleep(0.05)
    return state


def painted(viewer, slide, layer, **options):
    assert not settled(viewer, slide, layer)["error"]
    return np.asarray(
        Image.open(io.BytesIO(viewer.layer_tile(layer, slide, WHOLE, **options))).convert("RGBA")
    )


def test_a_request_needs_the_token_a_loopback_host_and_its_own_origin(tmp_path):
    stained(tmp_path / "a.tif", (300, 200))
    with started(tmp_path) as server:
        address = urlsplit(server.address)
        token = address.query.removeprefix("token=")

        def status(path, body=None, **headers):
            connection = http.client.HTTPConnection("127.0.0.1", address.port)
            connection.request("POST" if body else "GET", path, body, headers)
            with connection.getresponse() as response:
                assert "default-src 'none'" in response.headers["Content-Security-Policy"]
                return response.status

        assert status(f"/?token={token}") == status(f"/{token}/main.js", Host="localhost:9") == 200
        assert {status(path) for path in ("/", "/main.js", "/x/overview", "/?token=%C3%A9")} == {403}
        assert status(f"/{token}/overview", Host="localhost.invalid") == 403
        assert status(f"/{token}/marks", "{}", Origin="http://127.0.0.1:9") == 403
        assert status(f"/{token}/..%2Froutes.py") == 404
        assert status(f"/{token}/marks", "[") == 400
        assert status(f"/{token}/marks", "{}", **{"Content-Length": "9000000"}) == 413


def test_a_port_in_use_is_explained(tmp_path):
    stained(tmp_path / "a.tif", (300, 200))
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(fewslide.InputError, match="--port"):
        fewslide.view(tmp_path, port=taken.getsockname()[1], browser=False)


def test_the_first_tile_needs_no_pytorch(tmp_path):
    stained(tmp_path / "a.tif", (300, 200))
    program = """import sys, fewslide
from fewslide.viewer.tiles import Tile
viewer = fewslide.view(sys.argv[1], port=0, browser=False).viewer
assert viewer.tile(viewer.overview()["slides"][0]["id"], Tile(0, 0, 0))
assert not (slow := {"torch", "sklearn", "matplotlib", "scipy", "rasterio"} & sys.modules.keys()), slow"""
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)


def test_faults_stay_with_their_slide_and_test_rows_take_no_marks(tmp_path):
    test = stained(tmp_path / "t.tif", (300, 200))
    spoil(pyramid(tmp_path / "d.tif", noise((1100, 600))).path)
    Image.fromarray(noise((90, 60))).save(tmp_path / "p.png")
    with started(study_of(tmp_path, "slide,split\nt.tif,test\nd.tif,\np.png,\ngone.tif,")) as server:
        viewer = server.viewer
        viewer.catalogue.rows()
        _, damaged, plain, gone = viewer.overview()["slides"]
        assert "no file" in gone["fault"] and viewer.tile(damaged["id"], Tile(0, 3, 1))
        with pytest.raises(fewslide.InputError, match=r"d\.tif"):
            viewer.tile(damaged["id"], WHOLE)
        assert viewer.tile(plain["id"], WHOLE) and "resolution" in viewer.slide(plain["id"])["view_only"]
        with pytest.raises(fewslide.InputError, match="test slide"):
            viewer.marking.change(test.key, [Mark(str(uuid.uuid4()), "Region*", shapely.box(0, 0, 9, 9))])


@pytest.mark.parametrize(
    ("task", "first", "second", "same", "other"),
    [
        ("segment", areas((0, 0, 0, 200, 99)), areas((0, 0, 0, 200, 99), (1, 99, 0, 200, 99)), 50, 150),
        ("detect", objects((0, 55, 50), (0, 155, 50)), objects((0, 55, 50), (1, 155, 50)), 50, 150),
    ],
)
def test_layers_show_annotations_predictions_and_where_two_differ(tmp_path, task, first, second, same, other):
    slide = stained(tmp_path / "a.tif", (300, 200))
    study = study_of(
        tmp_path, f"slide,annotations\na.tif,{drawn(tmp_path / 'a.json', ('B', 20, 20, 80, 80))}"
    )
    folders = [
        write_predictions(tmp_path / n, task, ["A", "B"], {slide: r})
        for n, r in (("1", first), ("2", second))
    ]
    with started(study, predictions=folders) as server:
        viewer = server.viewer
        overview = viewer.overview()
        id = overview["slides"][0]["id"]
        one, two = (painted(viewer, id, layer)[50, :, :3] for layer in overview["compared"])
        assert (one[same] == two[same]).all() and (one[other] != two[other]).any()
        assert painted(viewer, id, "difference")[50, [same, other], 3].astype(bool).tolist() == [False, True]
        assert (painted(viewer, id, "annotations")[50, 20, :3] == two[other]).all()


@pytest.mark.parametrize(("run", "study"), [("detector_run", "kidney_study"), ("swarm_run", "tumour_study")])
def test_a_model_predicts_what_is_in_view(run, study, request):
    with started(request.getfixturevalue(study), model=request.getfixturevalue(run).model) as server:
        overview = server.viewer.overview()
        slide, layer = overview["slides"][0]["id"], overview["layers"][1]["id"]
        assert not settled(server.viewer, slide, layer)["error"]
        assert all(server.viewer.layer_tile(layer, slide, Tile(2, 0, 0), kind) for kind in (False, True))


def test_a_trainings_page_of_measurements_can_reach_its_files_and_no_others(tmp_path):
    stained(tmp_path / "a.tif", (300, 200))
    run = tmp_path / "study.runs/001"
    for name in ("measurements/slides.csv", "predictions/a.overlay.jpg", "job.log"):
        (run / name).parent.mkdir(parents=True, exist_ok=True)
        (run / name).touch()
    with started(study_of(tmp_path, "slide\na.tif")) as server:
        assert server.viewer.trained_file("slides.csv") == run / "measurements/slides.csv"
        assert server.viewer.trained_file("a.overlay.jpg").is_file()
        for name in ("job.log", "../job.log", "model"):
            with pytest.raises(fewslide.InputError):
                server.viewer.trained_file(name)
