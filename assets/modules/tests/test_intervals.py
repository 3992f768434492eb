import unittest

from intervals import merge


class IntervalsTest(unittest.TestCase):
    def test_nothing(self) -> None:
        self.assertEqual(merge([]), [])

    def test_separate(self) -> None:
        self.assertEqual(merge([(5, 6), (1, 2)]), [(1, 2), (5, 6)])

    def test_overlapping_and_touching(self) -> None:
        self.assertEqual(merge([(1, 4), (3, 6), (6, 8)]), [(1, 8)])

    def test_a_busy_day(self) -> None:
        meetings = [(9, 17), (10, 11), (13, 14), (18, 19)]
        self.assertEqual(merge(meetings), [(9, 17), (18, 19)])
