import dask.array as da
import pytest

from dxnv import FourierFeatures, NystromFeatures, StreamingCCA, XNVRegressor


def unreadable(shape, chunks):
    return da.zeros(shape, chunks=chunks).map_blocks(lambda _: 1 / 0, dtype=float)


@pytest.mark.parametrize(
    "model",
    [XNVRegressor(10**6), NystromFeatures(10**6), FourierFeatures(10**8), StreamingCCA()],
    ids=lambda model: type(model).__name__,
)
def test_a_job_too_large_for_this_machine_is_refused_before_any_read(model):
    X = unreadable((10**6, 10**6), (10**4, -1))
    with pytest.raises(ValueError, match=r"needs about [\d.]+ \w+B .* has [\d.]+ \w+B"):
        model.fit(X, X[:, 0])


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize(
    ("n_components", "chunk_rows", "hint"),
    [(5000, 10**5, "lower n_components"), (10, 10**7, "use smaller chunks")],
)
def test_a_job_too_large_for_a_worker_is_refused_with_both_sizes(n_components, chunk_rows, hint):
    X = unreadable((10**7, 10), (chunk_rows, -1))
    with pytest.raises(ValueError, match=rf"needs about [\d.]+ GiB .* to 0.93 GiB.*{hint}"):
        XNVRegressor(n_components).fit(X, X[:, 0])
