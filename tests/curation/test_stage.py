def test_runs(curate, sums):
    c = curate(sums(200) + sums(5))
    assert c.manifest["dropped"] == {"duplicate": 5}
