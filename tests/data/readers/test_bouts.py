"""Songs as text with a line a bout."""

import numpy as np
import pytest

import compsmc
from compsmc.experiments import songs

BOUTS = songs.simulate(np.random.default_rng(0), 9, planted=False).bouts
LONGEST = max(map(len, BOUTS))


def read(tmp_path, text, **options):
    (path := tmp_path / "song.txt").write_bytes(text.encode())
    data = compsmc.read(path, **options if "layout" in options else {"symbols": True} | options)
    symbols = data.layout.symbols[0][1]
    return ["".join(symbols[int(x)] for x in y[:, 0]) for y in data.ys], data


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(BOUTS),
        "\ufeff" + "\r\n\r\n".join(BOUTS) + "\r\n",
        "Songs of bird 7\n# morning\n" + "\n".join(BOUTS),
        "bout\n" + "\n".join(f'"{x}"' for x in BOUTS),
        "```\n" + "\n".join(map(" ".join, BOUTS)) + "\n```",
        "\n".join(map("\t".join, BOUTS)),
        "\n".join(",".join(x) + "," * (LONGEST - len(x)) for x in BOUTS),
        "bout,sequence\n" + "\n".join(f"{i},{x}" for i, x in enumerate(BOUTS)),
        "\n".join(f"bout{i} {x}" for i, x in enumerate(BOUTS)),
        "episode,syllable\n" + "".join(f"{i},{x}\n" for i, bout in enumerate(BOUTS) for x in bout),
    ],
    ids=[
        "plain",
        "windows",
        "title",
        "heading",
        "spaces",
        "tabs",
        "padded",
        "numbered",
        "named",
        "table",
    ],
)
@pytest.mark.filterwarnings("ignore:.*taken for a title")
def test_bouts_read_alike_however_they_were_saved(tmp_path, text):
    found, data = read(tmp_path, text)
    assert found == BOUTS
    assert read(tmp_path, "\n".join(BOUTS[:2]), layout=data.layout)[0] == BOUTS[:2]


def test_a_column_of_words_stays_one_episode_and_a_doubtful_one_is_refused(tmp_path):
    assert read(tmp_path, "act\n" + "walk\nrest\nwalk\n" * 5)[0] == ["walkrestwalk" * 5]
    text = "abcd\nabccd\naabcd\n"
    with pytest.raises(ValueError, match="could be one symbol, or a bout"):
        read(tmp_path, text)
    assert read(tmp_path, text, episode="each")[0] == text.split()


def test_whole_bouts_in_a_wider_table_are_not_taken_for_symbols(tmp_path):
    with pytest.raises(ValueError, match=r"'song' do not recur.*--episode each"):
        read(tmp_path, "day,song,note\n" + "".join(f"mon,{x},ok\n" for x in BOUTS))


def test_a_note_among_the_bouts_is_named(tmp_path):
    with pytest.raises(ValueError, match="row 4, is ambiguous: 'lights'"):
        read(tmp_path, "\n".join([*BOUTS[:3], "lights off", *BOUTS[3:]]))
