import unittest

from csvline import split_line


class CsvLineTest(unittest.TestCase):
    def test_plain_fields(self) -> None:
        self.assertEqual(split_line("a, b,,c"), ["a", " b", "", "c"])

    def test_quoted_fields(self) -> None:
        self.assertEqual(split_line('"Oslo, Norway",7'), ["Oslo, Norway", "7"])
        self.assertEqual(split_line('a,"",b'), ["a", "", "b"])

    def test_quotes_in_a_field(self) -> None:
        self.assertEqual(split_line('"say ""hi"" now",x'), ['say "hi" now', "x"])

    def test_an_open_quote(self) -> None:
        with self.assertRaises(ValueError):
            split_line('a,"b')
