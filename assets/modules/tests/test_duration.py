import unittest

from duration import parse_duration


class DurationTest(unittest.TestCase):
    def test_each_unit(self) -> None:
        cases = {"1d": 86_400_000, "2h": 7_200_000, "3m": 180_000, "4s": 4000, "5ms": 5}
        self.assertEqual({text: parse_duration(text) for text in cases}, cases)

    def test_parts_add_up(self) -> None:
        self.assertEqual(parse_duration("1h30m"), 5_400_000)
        self.assertEqual(parse_duration("1m2s250ms"), 62_250)

    def test_bad_text(self) -> None:
        for text in ("", "10", "h", "1h 30m", "-5s", "2w"):
            with self.subTest(text), self.assertRaises(ValueError):
                parse_duration(text)
