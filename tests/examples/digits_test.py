import re

from examples.digits import main as digits


def test_the_digits_example_reads_most_digits(capsys):
    digits.main()
    right, total = map(int, re.search(r"Accuracy: (\d+) of (\d+)", capsys.readouterr().out).groups())
    assert (right, total) == (351, 360)
