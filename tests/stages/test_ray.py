"""A real Ray cluster of two nodes, on loopback."""

import ipaddress
import os
import signal
import subprocess
import sys
from functools import partial
from unittest.mock import patch

import psutil
import pytest
import torch
from helpers import BRIEF, noise, pyramid, without_plots
from safetensors.torch import load_file

import fewslide
from fewslide.cohort.cohort import Cohort
from fewslide.loading.study import load_study
from fewslide.methods import METHODS
from fewslide.methods.applying import start_run
from fewslide.stages.cache import Stages
from fewslide.stages.cluster import on_ray, spread
from fewslide.stages.ray_cluster import PRIVATE, QUIET, RayCluster, kept_private
from fewslide.training import loop

pytest.importorskip("ray")


@pytest.fixture(scope="module", autouse=True)
def like_a_worker():
    """Sums depend on the number of threads, and each node has one."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with patch.dict(
        os.environ, QUIET | PRIVATE | {"RAY_AUTH_TOKEN": os.urandom(16).hex(), "FEWSLIDE_FP32": "1"}
    ):
        yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def address():
    from ray.cluster_utils import Cluster

    with kept_private():
        cluster = Cluster()
        for _ in range(2):
            cluster.add_node(num_cpus=1, num_gpus=0, resources={"TPU": 0}, include_dashboard=False)
        cluster.wait_for_nodes()
        yield cluster.address
        cluster.shutdown()


def weights(folder):
    return load_file(folder / "weights.safetensors")


def test_a_local_ray_stays_on_loopback_and_has_no_dashboard(tmp_path):
    with on_ray("local", tmp_path, "cpu"):
        assert os.getpid() not in list(spread(lambda _: os.getpid(), [0]))
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [each for process in family for each in process.net_connections()]
        assert not any("dashboard.py" in " ".join(process.cmdline()) for process in family)
    hosts = {ipaddress.ip_address(end.ip) for each in sockets for end in (each.laddr, each.raddr) if end}
    assert hosts and all((getattr(host, "ipv4_mapped", None) or host).is_loopback for host in hosts)


def test_each_gpu_task_gets_a_fresh_worker(tmp_path):
    import ray

    def worker_and_card(_):
        return os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"]

    with kept_private():  # Ray takes the card on trust.
        ray.init("local", num_cpus=1, num_gpus=1, resources={"TPU": 0}, include_dashboard=False)
    try:
        (first, card), (second, _) = RayCluster(ray, tmp_path, "auto", 1).map(worker_and_card, [0, 1])
    finally:
        ray.shutdown()
    assert card and first != second


def test_without_the_flag_ray_is_not_imported(detector_run, tmp_path):
    slide = pyramid(tmp_path / "a.tif", noise((64, 64)), 3).path
    script = "import sys, fewslide as f; f.train, f.compare, f.predict(*sys.argv[1:])\n"
    script += "sys.exit('ray' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, detector_run.model, slide, tmp_path / "out"], check=True)


@without_plots()
def test_the_swarm_and_its_predictions_are_those_of_a_local_run(address, tumour_study, tmp_path):
    for name, ray in {"here": None, "there": address}.items():
        result = fewslide.train(tumour_study, tmp_path / name, method="swarm", settings=BRIEF, ray=ray)
        fewslide.predict(result.model, tumour_study.parent / "slides", tmp_path / name / "found", ray=ray)
    here, there = tmp_path / "here", tmp_path / "there"
    files = [
        path.relative_to(here)
        for pattern in ("model/*", "found/*.geojson", "found/*.csv")
        for path in here.glob(pattern)
    ]
    assert len(files) > 6 and all((here / file).read_bytes() == (there / file).read_bytes() for file in files)


@without_plots()
def test_trials_side_by_side_share_their_teacher_and_score_as_here(address, kidney_study, tmp_path):
    compare = partial(
        fewslide.compare,
        kidney_study,
        methods="supervised,auto,gan",
        repeats=1,
        settings=BRIEF,
        equal_time=False,  # Its steps follow the clock, so they differ between two runs.
    )
    here, there = compare(tmp_path / "here"), compare(tmp_path / "there", ray=address)
    assert there.results["scores"] == here.results["scores"]
    stages = [{path.name for path in tmp_path.glob(f"{name}/stages/*-*")} for name in ("here", "there")]
    assert stages[0] == stages[1]


def fitted(study, folder, settings, method="supervised"):
    loaded = load_study(study, BRIEF | settings)
    run = start_run(loaded, Cohort.read(loaded), Stages(folder / "stages"))
    return METHODS[method].recipe(run).model


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_worker_killed_in_the_middle_of_a_stage_loses_nothing(address, tumour_study, tmp_path, replicas):
    log, settings, fit = tmp_path / "checkpoints", {"training.steps": 6}, fewslide.runs.run.fit

    def dying_once(*arguments):
        def save(step, history, *rest):
            keep(step, history, *rest)
            with log.open("a") as file:
                file.write(str(history.steps[-1]))
            if log.read_text() == "123":
                os.kill(os.getpid(), signal.SIGKILL)

        keep = loop._save
        with patch.object(loop, "_save", save), patch.object(loop, "CHECKPOINT_SECONDS", 0):
            return fit(*arguments)

    with on_ray(address, tmp_path, "cpu", replicas):
        unbroken = fitted(tumour_study, tmp_path / "unbroken", settings)
        with patch("fewslide.runs.run.fit", dying_once):
            broken = fitted(tumour_study, tmp_path / "broken", settings)
    assert log.read_text() == "123456"
    torch.testing.assert_close(weights(broken.stage.folder), weights(unbroken.stage.folder), rtol=0, atol=0)


def test_two_replicas_match_one_process_at_the_same_batch(address, tumour_study, kidney_study, tmp_path):
    settings = {"training.batch": 5, "training.steps": 4, "training.learning_rate": 1e-3}
    jobs = [(tumour_study, "supervised"), (tumour_study, "mean-teacher"), (kidney_study, "supervised")]
    alone = [fitted(study, tmp_path / "one", settings, method) for study, method in jobs]
    (shared := tmp_path / "a folder with spaces").mkdir()
    with on_ray(address, shared, "cpu", 2):
        split = [fitted(study, tmp_path / "two", settings, method) for study, method in jobs]
    for one, two in zip(alone, split, strict=True):
        assert two.history()["losses"] == pytest.approx(one.history()["losses"], rel=1e-3)
        first, second = (
            torch.cat([t.flatten() for t in weights(m.stage.folder).values()]) for m in (one, two)
        )
        assert not torch.equal(first, second) and (first - second).abs().quantile(0.99) < 1e-4


def test_mistakes_get_a_message(address, tumour_study, tmp_path):
    train = partial(fewslide.train, tumour_study, tmp_path, method="supervised", settings=BRIEF)
    with pytest.raises(fewslide.InputError, match="add --ray local"):
        train(replicas=2)
    with pytest.raises(fewslide.InputError, match="3 replicas need a CPU or GPU each, but the cluster has 2"):
        train(ray=address, replicas=3)
    with (
        pytest.raises(fewslide.InputError, match="does not see"),
        on_ray(address, tmp_path / "nowhere", "cpu"),
    ):
        list(spread(str, [1]))
