import unittest

from wrap import wrap


class WrapTest(unittest.TestCase):
    def test_lines_are_filled(self) -> None:
        self.assertEqual(wrap("one two three four", 7), ["one two", "three", "four"])
        self.assertEqual(wrap("the quick brown fox", 8), ["the", "quick", "brown", "fox"])

    def test_white_space(self) -> None:
        self.assertEqual(wrap(" a\n b\tc ", 20), ["a b c"])
        self.assertEqual(wrap("  ", 20), [])

    def test_a_long_word(self) -> None:
        self.assertEqual(wrap("an enormous cat", 4), ["an", "enormous", "cat"])

    def test_a_bad_width(self) -> None:
        with self.assertRaises(ValueError):
            wrap("text", 0)
