import numpy as np

from compsmc.data.segments import cut_segments


def test_a_gap_cuts_a_segment_and_a_dropout_only_shortens_it():
    path, observed = np.repeat([0, 1, 0, 2], [8, 20, 8, 8]), np.ones(44, bool)
    observed[[0, 3, *range(12, 24)]] = False
    found = cut_segments([path, path, path[:9]], [observed, ~np.ones(44, bool), path[:9] >= 0])
    assert np.transpose(found).tolist() == [
        [0, 1, 8, 6, 0, 0],
        [0, 8, 12, 4, 1, 1],
        [0, 24, 28, 4, 1, 0],
        [0, 28, 36, 8, 0, 1],
        [0, 36, 44, 8, 2, 2],
        [2, 0, 8, 8, 0, 0],
        [2, 8, 9, 1, 1, 1],
    ]
    assert cut_segments([path], [observed], dropout=0).lengths[:2].tolist() == [2, 4]
    assert cut_segments([path], None, [np.array([4])]).first[:3].tolist() == [0, 4, 8]
