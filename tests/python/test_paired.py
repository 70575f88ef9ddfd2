from paired import speedup


def test_a_drift_that_both_share_leaves_the_ratio_alone():
    assert speedup([1, 10, 100], [2, 30, 200]) == "2.00x"


def test_six_rounds_are_the_fewest_that_bound_the_median():
    # All of five fall on one side once in 16 times, and all of six once in 32.
    assert speedup([1] * 5, range(1, 6)) == "3.00x"
    assert speedup([1] * 6, range(1, 7)) == "3.50x (1.00 to 6.00)"


def test_more_rounds_leave_the_extremes_out():
    # At most 5 of 20 coins fall heads 2.1% of the time, and at most 6 of them 5.8%.
    assert speedup([1] * 20, range(20, 0, -1)) == "10.50x (6.00 to 15.00)"
