from glioflow.text_table import format_table


def test_columns_are_padded_to_the_widest_cell_without_trailing_spaces():
    rows = [["case", "Dice", "site"], ["P1", "0.912", ""], ["mean of 2", "1", "A"]]
    assert format_table(rows, right_aligned=[1]).splitlines() == [
        "case        Dice  site",
        "P1         0.912",
        "mean of 2      1  A",
    ]
