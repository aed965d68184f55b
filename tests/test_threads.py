import pytest

from fewslide.threads import in_background


@pytest.mark.parametrize("workers", [0, 2])
def test_background_calls_give_their_results_and_lose_no_error(workers):
    with in_background(workers) as start:
        futures = [start(pow, 2, power) for power in range(5)]
    assert [future.result() for future in futures] == [1, 2, 4, 8, 16]
    with pytest.raises(ZeroDivisionError), in_background(workers) as start:
        start(divmod, 1, 0)
