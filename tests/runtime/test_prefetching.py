from odgcn_cli.runtime.prefetching import prefetched


def test_results_keep_their_order_and_only_a_few_are_started():
    items = iter(range(100))
    results = prefetched(str, items, threads=2, ahead=3)
    assert (next(results), next(items)) == ("0", 4)
    assert list(results) == [str(n) for n in range(1, 100) if n != 4]
