import unittest

from roman import from_roman


class RomanTest(unittest.TestCase):
    def test_addition(self) -> None:
        self.assertEqual(from_roman("MDCLXVI"), 1666)
        self.assertEqual(from_roman("XXIII"), 23)

    def test_subtraction(self) -> None:
        self.assertEqual(from_roman("IV"), 4)
        self.assertEqual(from_roman("MCMXCIV"), 1994)

    def test_bad_text(self) -> None:
        for numeral in ("", "iv", "X1"):
            with self.subTest(numeral), self.assertRaises(ValueError):
                from_roman(numeral)
