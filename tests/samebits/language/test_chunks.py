import pytest

from samebits.language.chunks import Chunks


@pytest.mark.parametrize("chunks", [Chunks(4096, 256), Chunks(4096, 8), Chunks(24, 8), Chunks(5, 256)], ids=str)
@pytest.mark.parametrize("slots", [1, 3])
def test_passes_cover_a_prompt_with_little_padding(chunks, slots):
    for end in (*range(1, 70), 1023, 1025, 2049, 5000):
        starts, widths = zip(*chunks.cut(0, end, slots), strict=True)
        assert starts == tuple(sum(widths[:n]) for n in range(len(widths)))
        assert starts[-1] < end <= sum(widths) <= end + 2 * chunks.pass_cost // slots
        assert max(widths) * slots <= chunks.most_rows


def test_short_prompts_share_passes_and_a_long_one_goes_alone():
    lengths = {slot: 10 + slot for slot in range(31)} | {31: 3000}
    assert Chunks(4096, 256).together(lengths, 32) == set(range(31))
    assert Chunks(4096, 256).together({5: 100}, 32) == set()
    assert Chunks(16, 256).together(lengths, 32) == set()
