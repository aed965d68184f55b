import os
import subprocess
import sys

import pytest

from fewslide.threads import in_background


@pytest.mark.parametrize("workers", [0, 2])
def test_background_calls_give_their_results_and_lose_no_error(workers):
    with in_background(workers) as start:
        futures = [start(pow, 2, power) for power in range(5)]
    assert [future.result() for future in futures] == [1, 2, 4, 8, 16]
    with pytest.raises(ZeroDivisionError), in_background(workers) as start:
        start(divmod, 1, 0)


@pytest.mark.parametrize(
    ("own", "spins"), [({}, "1000"), ({"GOMP_SPINCOUNT": "7"}, "7"), ({"OMP_WAIT_POLICY": "active"}, "None")]
)
def test_idle_threads_spin_briefly_unless_the_user_has_chosen(own, spins):
    others = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    program = "import os, fewslide; print(os.environ.get('GOMP_SPINCOUNT'))"
    assert (
        subprocess.check_output([sys.executable, "-c", program], env=others | own, text=True).strip() == spins
    )
